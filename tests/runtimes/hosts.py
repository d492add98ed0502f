"""The runtimes that can be run here, by the names of their profiles."""

from .browser import Browser
from .native import Native, in_opencv, in_openvino

HOSTS = {
    "openvino": lambda: Native("openvino", in_openvino),
    "opencv": lambda: Native("opencv-python-headless", in_opencv),
    "onnxruntime-web": lambda: Browser("1.31.1"),
}
