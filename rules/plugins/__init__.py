"""The plugins of TensorRT, mmdeploy and mmcv."""
