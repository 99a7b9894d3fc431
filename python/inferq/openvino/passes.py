"""OpenVINO's passes. Their classes can be imported; making one needs the real package."""

from ._absent import absent_class, absent_names

__getattr__ = absent_names("openvino.passes", absent_class)
