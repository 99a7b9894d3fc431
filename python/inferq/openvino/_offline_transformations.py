"""OpenVINO's rewrites of a model. They can be imported; calling one needs the real package."""

from ._absent import absent, absent_names

__getattr__ = absent_names("openvino._offline_transformations", absent)
