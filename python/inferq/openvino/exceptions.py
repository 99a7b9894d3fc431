"""OpenVINO's own exceptions, which its helpers for building graphs raise. Programs catch them."""


class OVError(Exception):
    pass


class UserInputError(OVError):
    pass


class OVTypeError(OVError, TypeError):
    pass
