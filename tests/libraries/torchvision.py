"""One small member of each of torchvision's families, with random weights."""

import inspect
from collections import OrderedDict
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torchvision import models, ops
from torchvision.models import (
    convnext,
    detection,
    efficientnet,
    mobilenetv3,
    regnet,
    resnet,
    segmentation,
    swin_transformer,
    video,
    vision_transformer,
)
from torchvision.models import quantization as quantizable
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn, ssdlite
from torchvision.models.optical_flow import raft

from .case import Case, enliven

CLASSES = 10
IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


def _sizes(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def _calibrated(model, *inputs):
    """With batch norms that fit their inputs, or else a deep network's result would be its biases alone."""
    for layer in enliven(model).modules():
        if getattr(layer, "running_var", None) is not None:
            layer.train().momentum = 1.0
    with torch.no_grad():
        model(*inputs)
    return model.eval()


def _keeping_variance(model):
    """With He's weights and no biases in its layers. That amplifies a rounding less than calibrating does."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model.eval()


# Classification and segmentation


def _on_images(build, size=(96, 112), initialised=_calibrated):
    """A model that takes only one height and width is still tried at other batch sizes."""
    example, *others = _sizes(
        "batch height width", (2, *size), (1, 331, 270), (3, 75, 81), (1, 33, 47), (2, 9, 130), (1, 70, 12)
    )
    model = initialised(build(), torch.randn(4, 3, *size))
    (name,) = inspect.signature(model.forward).parameters

    def inputs(batch, height, width):
        return {name: torch.randn(batch, 3, height, width)}

    return Case(model, inputs, {name: IMAGE_AXES}, example, [*others, {"batch": 1}, {"batch": 7}])


def _with_small_classifier(model):
    """Its constructor has no say in the width of 4096."""
    first = next(layer for layer in model.classifier if isinstance(layer, nn.Linear))
    model.classifier = nn.Sequential(nn.Linear(first.in_features, 16), nn.ReLU(), nn.Linear(16, CLASSES))
    return model


def _vgg():
    features = models.vgg.make_layers([8, "M", 8, "M", 16, "M", 512, "M"], batch_norm=True)
    return _with_small_classifier(models.VGG(features, init_weights=False))


def _efficientnet(first):
    blocks = [
        first(1, 3, 1, 8, 8, 1),
        first(4, 3, 2, 8, 16, 2),
        efficientnet.MBConvConfig(4, 5, 2, 16, 24, 2),
    ]
    return models.EfficientNet(blocks, 0.2, num_classes=CLASSES)


def _mobilenet_v2(kind=models.MobileNetV2):
    return kind(CLASSES, 0.5, [[1, 16, 1, 1], [4, 24, 2, 2], [4, 32, 1, 2]])


def _mobilenet_v3(kind=models.MobileNetV3, **options):
    rows = [(8, 3, 8, 8, False, "RE", 2), (8, 5, 32, 16, True, "HS", 2), (16, 5, 32, 16, True, "HS", 1)]
    return kind([mobilenetv3.InvertedResidualConfig(*row, 1, 1) for row in rows], 32, CLASSES, **options)


def _shufflenet(kind=models.ShuffleNetV2):
    return kind([2, 2, 1], [8, 16, 24, 32, 32], CLASSES)


def _swin(**options):
    return models.SwinTransformer([4, 4], 8, [2, 2, 2], [1, 2, 2], [4, 4], num_classes=CLASSES, **options)


def _vit(**options):
    return models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=CLASSES, **options)


def _stages(**names):
    """Three stages, of 8, 16 and 16 channels, at strides of 4, 8 and 16."""
    layers = OrderedDict(
        fine=ops.Conv2dNormActivation(3, 8, 5, 4),
        middle=ops.Conv2dNormActivation(8, 16, 3, 2),
        coarse=ops.Conv2dNormActivation(16, 16, 3, 2),
    )
    return models._utils.IntermediateLayerGetter(nn.Sequential(layers), names)


CLASSIFIERS = {
    "alexnet": lambda: _with_small_classifier(models.AlexNet()),
    "convnext": lambda: models.ConvNeXt(
        [convnext.CNBlockConfig(8, 16, 1), convnext.CNBlockConfig(16, None, 2)], num_classes=CLASSES
    ),
    "densenet": lambda: models.DenseNet(4, (2, 2, 2), 8, num_classes=CLASSES),
    "efficientnet": lambda: _efficientnet(efficientnet.MBConvConfig),
    "efficientnet_v2": lambda: _efficientnet(efficientnet.FusedMBConvConfig),
    "googlenet": lambda: models.GoogLeNet(CLASSES, False, transform_input=True, init_weights=False),
    "inception_v3": lambda: models.Inception3(CLASSES, False, transform_input=True, init_weights=False),
    "mnasnet": lambda: models.MNASNet(0.2, CLASSES),
    "mobilenet_v2": _mobilenet_v2,
    "mobilenet_v3": _mobilenet_v3,
    "regnet": lambda: models.RegNet(
        regnet.BlockParams([1, 2], [16, 32], [8, 8], [1.0, 1.0], [2, 2], se_ratio=0.25), CLASSES, 8
    ),
    "resnet": lambda: models.ResNet(resnet.BasicBlock, [1] * 4, CLASSES),
    "resnext": lambda: models.ResNet(resnet.Bottleneck, [1] * 4, CLASSES, groups=4, width_per_group=2),
    "shufflenet_v2": _shufflenet,
    "squeezenet": lambda: models.SqueezeNet("1_1", CLASSES),
    "swin": _swin,
    "swin_v2": lambda: _swin(
        block=swin_transformer.SwinTransformerBlockV2, downsample_layer=swin_transformer.PatchMergingV2
    ),
    "vgg": _vgg,
}
OF_ONE_SIZE = {
    "maxvit": lambda: models.MaxVit((32, 32), 8, 2, [8, 16], [1, 2], 4, 0.1, num_classes=CLASSES),
    "vit": _vit,
    "vit_conv_stem": lambda: _vit(
        conv_stem_configs=[vision_transformer.ConvStemConfig(8, 3, 2)] * 3, representation_size=8
    ),
}
SEGMENTERS = {
    "deeplabv3": lambda: segmentation.DeepLabV3(
        _stages(coarse="out"), segmentation.deeplabv3.DeepLabHead(16, 3, (2, 4))
    ),
    "fcn": lambda: segmentation.FCN(
        _stages(middle="aux", coarse="out"), segmentation.fcn.FCNHead(16, 3), segmentation.fcn.FCNHead(16, 3)
    ),
    "lraspp": lambda: segmentation.LRASPP(_stages(fine="low", coarse="high"), 8, 16, 3, 8),
}


# Quantised classification


def _assert_within(tolerance, actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, strict=True)


@torch.no_grad()
def _quantised(build):
    """One activation that rounds the other way changes most roundings a few layers on. So two right
    implementations are each as far from the float model as the other, and up to twice that far apart."""
    case = _on_images(build, initialised=lambda model, _: _keeping_variance(enliven(model)))
    model, inputs = case.model, case.inputs(**case.example | {"batch": 8})
    quantizable.utils._replace_relu(model)
    model.eval().fuse_model()
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    floats = quantization.prepare(model, inplace=True)(**inputs)
    noise = (quantization.convert(model, inplace=True)(**inputs) - floats).abs().max()
    assert noise < floats.abs().max() / 8, "quantising changes so much that the comparison would test nothing"
    return replace(case, judge=partial(_assert_within, 2 * noise.item()))


QUANTISABLE = {
    "googlenet": lambda: quantizable.QuantizableGoogLeNet(CLASSES, False, init_weights=False),
    "inception_v3": lambda: quantizable.QuantizableInception3(CLASSES, False, init_weights=False),
    "mobilenet_v2": lambda: _mobilenet_v2(
        partial(quantizable.QuantizableMobileNetV2, block=quantizable.mobilenetv2.QuantizableInvertedResidual)
    ),
    "mobilenet_v3": lambda: _mobilenet_v3(
        quantizable.QuantizableMobileNetV3, block=quantizable.mobilenetv3.QuantizableInvertedResidual
    ),
    "resnet": lambda: quantizable.QuantizableResNet(
        quantizable.resnet.QuantizableBasicBlock, [1] * 4, CLASSES
    ),
    "shufflenet_v2": lambda: _shufflenet(quantizable.QuantizableShuffleNetV2),
}


# Detection

UNCHANGED = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
RESIZED = {"min_size": 96, "max_size": 160, **UNCHANGED}
THRESHOLD = 0.55
"""Without biases, an image of zeros gets scores of a half at most, and so no boxes."""


def _pyramid():
    stages = _stages(fine="0", middle="1")
    return detection.backbone_utils.BackboneWithFPN(stages, stages.return_layers, [8, 16], 32)


def _anchors(ratios=(0.5, 2.0)):
    return anchor_utils.AnchorGenerator([[12], [24], [48]], [ratios] * 3)


def _pool(size):
    """It would keep the scales of its first call, which `export` would then take as constants."""
    pool = ops.MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24, canonical_level=3)
    pool.register_forward_hook(lambda *_: vars(pool).update(scales=None, map_levels=None))
    return pool


def _rcnn(kind, **options):
    return kind(
        _pyramid(),
        rpn_anchor_generator=_anchors(),
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=30,
        box_roi_pool=_pool(3),
        box_head=faster_rcnn.TwoMLPHead(32 * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, 3),
        box_score_thresh=0.4,
        box_detections_per_img=8,
        **RESIZED,
        **options,
    )


def _dense(kind, anchors):
    limits = {"score_thresh": THRESHOLD, "detections_per_img": 8, "topk_candidates": 40}
    return kind(_pyramid(), 3, anchor_generator=anchors, **limits, **RESIZED)


def _ssd(backbone, levels, head=lambda anchors: None):
    boxes = anchor_utils.DefaultBoxGenerator([[2]] * levels)
    limits = {"score_thresh": THRESHOLD, "detections_per_img": 8, "topk_candidates": 40}
    head = head(boxes.num_anchors_per_location())
    return detection.ssd.SSD(backbone, boxes, (96, 96), 3, head=head, **limits, **UNCHANGED)


def _ssdlite():
    backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(_mobilenet_v3().features, 2, nn.BatchNorm2d, 0.1)
    channels = detection._utils.retrieve_out_channels(backbone, (96, 96))
    return _ssd(backbone, 6, lambda anchors: ssdlite.SSDLiteHead(channels, anchors, 3, nn.BatchNorm2d))


DETECTORS = {
    "faster_rcnn": lambda: _rcnn(detection.FasterRCNN),
    "mask_rcnn": lambda: _rcnn(
        detection.MaskRCNN,
        mask_roi_pool=_pool(4),
        mask_head=mask_rcnn.MaskRCNNHeads(32, [8], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    ),
    "keypoint_rcnn": lambda: _rcnn(
        detection.KeypointRCNN,
        keypoint_roi_pool=_pool(4),
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(32, [8]),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(8, 4),
    ),
    "retinanet": lambda: _dense(detection.RetinaNet, _anchors()),
    "fcos": lambda: _dense(detection.FCOS, _anchors([1.0])),
    "ssd": lambda: _ssd(_stages(middle="0", coarse="1"), 2),
    "ssdlite": _ssdlite,
}


def _pair(height, width, height_1, width_1, contrast, contrast_1):
    """A detector's batch is a list, whose length is fixed. Each image has sizes of its own."""
    return {
        "images": [torch.randn(3, height, width) * contrast, torch.randn(3, height_1, width_1) * contrast_1]
    }


def _detector(build, contrast):
    model = _keeping_variance(build())
    for name, weight in model.named_parameters():
        if "bbox_pred" in name:  # Large moves of the proposals would amplify each rounding.
            weight.detach().mul_(0.1)
    example, *others = _sizes(
        "height width height_1 width_1 contrast contrast_1",
        (80, 100, 90, 70, contrast, contrast),
        (480, 333, 187, 640, 1, 1),
        (23, 31, 40, 17, 1, 1),
        (47, 61, 94, 147, 1, 1),  # At these, float32 would resize to other lengths than Python does.
        (60, 50, 70, 110, 1, 0),
        (55, 120, 64, 64, 0, 0),
    )
    _assert_finds_boxes(model, [example, *others])
    axes = {"images_0": {1: "height", 2: "width"}, "images_1": {1: "height_1", 2: "width_1"}}
    return Case(model, _pair, axes, example, others)


@torch.no_grad()
def _assert_finds_boxes(model, calls):
    for sizes in calls:
        torch.manual_seed(sum(sizes.values()))
        found = [len(result["boxes"]) > 0 for result in model(**_pair(**sizes))]
        assert found == [sizes["contrast"], sizes["contrast_1"]], f"boxes are found in {found} at {sizes}"


# Optical flow


def _raft(block, norm, kernels, has_mask):
    encoder = partial(raft.FeatureEncoder, block=block, layers=(8, 8, 8, 16, 16), norm_layer=norm)
    correlation = raft.CorrBlock(num_levels=2, radius=2)
    padding = [tuple(size // 2 for size in kernel) for kernel in kernels]
    update = raft.UpdateBlock(
        motion_encoder=raft.MotionEncoder(
            in_channels_corr=correlation.out_channels, corr_layers=(8,), flow_layers=(8, 8), out_channels=8
        ),
        recurrent_block=raft.RecurrentBlock(
            input_size=16, hidden_size=8, kernel_size=kernels, padding=padding
        ),
        flow_head=raft.FlowHead(in_channels=8, hidden_size=8),
    )
    model = raft.RAFT(
        feature_encoder=encoder(),
        context_encoder=encoder(),
        corr_block=correlation,
        update_block=update,
        mask_predictor=raft.MaskPredictor(in_channels=8, hidden_size=8) if has_mask else None,
    )

    def inputs(batch, height, width):
        first, second = torch.randn(2, batch, 3, height, width)
        return {"image1": first, "image2": second, "num_flow_updates": 3}

    example, *others = _sizes("batch height width", (2, 64, 80), (1, 264, 200), (3, 32, 40), (1, 40, 128))
    return Case(enliven(model), inputs, {"image1": IMAGE_AXES, "image2": IMAGE_AXES}, example, others)


# Video


def _clips(batch, frames, height, width):
    return {"x": torch.randn(batch, 3, frames, height, width)}


def _on_clips(build, size=(8, 32, 40), large=(21, 75, 90)):
    rows = (2, *size), (1, *large), (3, 2, 17, 12), (1, 1, 40, 9), (1, 13, 8, 50), (1, size[0], *size[:0:-1])
    example, *others = _sizes("batch frames height width", *rows)
    axes = {"x": {0: "batch", 2: "frames", 3: "height", 4: "width"}}
    model = _calibrated(build(), _clips(**example)["x"])
    return Case(model, _clips, axes, example, [*others, {"batch": 1}, {"batch": 3}])


def _video_resnet(convolutions, stem=video.resnet.BasicStem):
    return video.VideoResNet(video.resnet.BasicBlock, convolutions, [1] * 4, stem, CLASSES)


def _mvit(is_v2):
    blocks = [
        video.mvit.MSBlockConfig(1, 8, 16, [3] * 3, [3] * 3, [1, 1, 1], [1, 2, 2]),
        video.mvit.MSBlockConfig(2, 16, 16, [3] * 3, [3] * 3, [1, 2, 2], [1, 1, 1]),
    ]
    return video.MViT((32, 40), 8, blocks, is_v2, False, is_v2, is_v2, num_classes=CLASSES)


def _s3d():
    """Its pool of 2 × 7 × 7 would need clips of 224 × 224 pixels."""
    model = video.S3D(CLASSES)
    model.avgpool = nn.AvgPool3d((2, 1, 1), 1)
    return model


VIDEO = {
    "mc3": lambda: _video_resnet([video.resnet.Conv3DSimple, *[video.resnet.Conv3DNoTemporal] * 3]),
    "mvit_v1": lambda: _mvit(False),
    "mvit_v2": lambda: _mvit(True),
    "r2plus1d": lambda: _video_resnet([video.resnet.Conv2Plus1D] * 4, video.resnet.R2Plus1dStem),
    "r3d": lambda: _video_resnet([video.resnet.Conv3DSimple] * 4),
    "swin3d": lambda: video.SwinTransformer3d([2, 4, 4], 8, [2, 2], [1, 2], [2, 4, 4], num_classes=CLASSES),
}

CASES = {
    **{name: partial(_on_images, build) for name, build in (CLASSIFIERS | SEGMENTERS).items()},
    **{name: partial(_on_images, build, (32, 32)) for name, build in OF_ONE_SIZE.items()},
    **{f"quantized_{name}": partial(_quantised, build) for name, build in QUANTISABLE.items()},
    **{name: partial(_detector, build, 1) for name, build in DETECTORS.items()},
    **{f"{name}_without_boxes": partial(_detector, build, 0) for name, build in DETECTORS.items()},
    "raft_large": partial(_raft, raft.ResidualBlock, nn.InstanceNorm2d, [(1, 5), (5, 1)], True),
    "raft_small": partial(_raft, raft.BottleneckBlock, None, [(3, 3)], False),
    **{name: partial(_on_clips, build) for name, build in VIDEO.items()},
    "s3d": partial(_on_clips, _s3d, (16, 48, 64), (35, 100, 70)),
}


def names():
    return list(CASES)


def build(name):
    return CASES[name]()
