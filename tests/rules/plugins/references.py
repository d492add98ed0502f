"""What the plugins' CUDA kernels compute, in plain NumPy. Each takes a node's inputs and attributes."""

import numpy as np

from ..sampling import detection


def _kept(entries, drops):
    """Those that no better one drops. Each entry begins with its score."""
    kept = []
    for entry in entries:
        if not any(drops(better, entry) for better in kept):
            kept.append(entry)
    return kept


def _ranked(entries):
    return sorted(entries, key=lambda entry: -entry[0])


def _ordered(box):
    return np.concatenate([np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])])


def _overlap(a, b, shared_margin=0, margin=0):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = ((sides if sides.min() >= 0 else sides * 0) + shared_margin).prod()
    return shared and shared / (sum((box[2:] - box[:2] + margin).prod() for box in (a, b)) - shared)


def efficient_nms(
    boxes,
    scores,
    anchors=None,
    *,
    score_threshold,
    iou_threshold,
    max_output_boxes,
    background_class=-1,
    score_activation=0,
    class_agnostic=0,
    box_coding=0,
    **_,
):
    dtype, shape = boxes.dtype, (len(boxes), max_output_boxes)
    boxes, scores = boxes if boxes.ndim == 4 else boxes[:, :, None], scores.reshape(scores.shape[:3])
    results = [np.zeros((len(boxes), 1), np.int32), np.zeros((*shape, 4), dtype)]
    results += np.zeros(shape, dtype), np.zeros(shape, np.int32)
    if score_activation:
        score_threshold = np.log(score_threshold / (1 - score_threshold)) if score_threshold else -32768

    def corners(image, index, label):
        box = boxes[image, index, label % boxes.shape[2]].astype(np.float32)
        if anchors is not None:
            prior = anchors[image % len(anchors), index].astype(np.float32)
            moved = [*box[:2] * prior[2:] + prior[:2], *prior[2:] * np.exp(box[2:])]
            box = np.array(moved) if box_coding else _ordered(box) + _ordered(prior)
        return np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]) if box_coding else box

    def drops(a, b):
        meets = class_agnostic or a[1] == b[1]
        return meets and _overlap(_ordered(a[2]), _ordered(b[2])) >= np.float32(iou_threshold)

    for image, own in enumerate(scores):
        passing = np.argwhere(own >= dtype.type(score_threshold))
        entries = _ranked((own[i, label], label, i) for i, label in passing if label != background_class)
        entries = [(score, label, corners(image, i, label)) for score, label, i in entries[:5000]]
        for row, (score, label, box) in enumerate(_kept(entries, drops)[:max_output_boxes]):
            results[0][image] += 1
            score = 1 / (1 + np.exp(-float(score))) if score_activation else score
            results[1][image, row], results[2][image, row], results[3][image, row] = box, score, label
    return results


def _batched(boxes, scores, background, least, entrants, count, overlap, threshold, clips):
    """Rows of a box and its score, their labels, and their indices."""
    scores, (images, n, kinds, fields) = scores.reshape(scores.shape[:3]).astype(np.float32), boxes.shape
    rows = np.zeros((images, count, fields + 1), boxes.dtype)
    labels, indices = np.full((2, images, count), -1, np.int32)
    for image in range(images):
        survivors = []
        for label in set(range(scores.shape[2])) - {background}:
            own = zip(scores[image, :, label], boxes[image, :, label % kinds].astype(np.float32), strict=True)
            entries = _ranked((*pair, label, i) for i, pair in enumerate(own) if pair[0] > np.float32(least))
            survivors += _kept(entries[:entrants], lambda a, b: overlap(a[1], b[1]) > np.float32(threshold))
        for row, (score, box, label, index) in enumerate(_ranked(survivors)[:count]):
            rows[image, row] = *(box.clip(0, 1) if clips else box), score
            labels[image, row], indices[image, row] = label, index + label % kinds * n
    return rows, labels, indices


def batched_nms(boxes, scores, *, isNormalized=1, clipBoxes=1, caffeSemantics=1, **given):
    def overlap(a, b):
        return _overlap(_ordered(a), _ordered(b), int(caffeSemantics and not isNormalized), 1 - isNormalized)

    limits = (given[name] for name in ("backgroundLabelId", "scoreThreshold", "topK", "keepTopK"))
    rows, labels, _ = _batched(boxes, scores, *limits, overlap, given["iouThreshold"], clipBoxes)
    return (labels >= 0).sum(1, np.int32), rows[..., :4], rows[..., 4], labels.astype(boxes.dtype)


def batched_nms_dynamic(boxes, scores, **given):
    counts, *rest = batched_nms(boxes, scores, **given)
    return counts[:, None], *rest


def mmdeploy_nms(boxes, scores, *, topk, keep_topk, clip_boxes, **given):
    def rotated(a, b):
        return 1 if min(a[2] * a[3], b[2] * b[3]) < 1e-14 else detection._overlap(*np.float64([a, b]))

    limits = given["background_label_id"], given["score_threshold"], topk if topk > 0 else None, keep_topk
    overlap = _overlap if boxes.shape[3] == 4 else rotated
    return _batched(boxes, scores, *limits, overlap, given["iou_threshold"], clip_boxes)


def mmcv_nms(boxes, scores, *, iou_threshold, offset):
    entries = _ranked(zip(scores, boxes + np.float32([0, 0, offset, offset]), range(len(boxes)), strict=True))
    kept = _kept(entries, lambda a, b: _overlap(a[1], b[1]) > np.float32(iou_threshold))
    return np.array([entry[2] for entry in kept], np.int64)


def soft_nms(boxes, scores, *, iou_threshold, sigma, min_score, method, offset):
    grown, live, kept = boxes + np.float32([0, 0, offset, offset]), dict(enumerate(scores)), {}
    while live:
        best = max(live, key=live.get)
        kept[best] = live.pop(best)
        for other in list(live):
            overlap = _overlap(grown[best], grown[other])
            weights = overlap < iou_threshold, 1 - overlap * (overlap >= iou_threshold)
            live[other] *= (*weights, np.exp(-(overlap**2) / sigma))[method]
            if live[other] < min_score:
                del live[other]
    rows = np.array([[*boxes[index], score] for index, score in kept.items()], boxes.dtype)
    return rows.reshape(-1, 5), np.array(list(kept), np.int64)


def multi_level_roi_align(rois, *levels, featmap_strides, roi_scale_factor, finest_scale, aligned, **given):
    bins, is_rotated = (given["output_height"], given["output_width"]), rois.shape[1] == 6
    y = np.zeros((len(rois), levels[0].shape[1], *bins), levels[0].dtype)
    for row, roi in enumerate(rois.astype(np.float32)):
        size = roi[3:5] if is_rotated else roi[3:] - roi[1:3]
        level = np.log2(np.sqrt(max(size.prod(), 0)) / finest_scale + 1e-6)
        level = int(np.clip(np.floor(level), 0, len(levels) - 1))
        stride, factor = featmap_strides[level], roi_scale_factor if roi_scale_factor > 0 else 1
        if is_rotated:
            roi[3:5] = np.maximum(size * factor, stride)
        else:
            centre, half = (roi[1:3] + roi[3:]) / 2, (size + 1) * factor / 2 - 0.5
            roi[1:] = *centre - half, *centre - half + 2 * np.maximum(half, 0)
        mode, ratio = "avg" if given.get("pool_mode", 1) else "max", given["sampling_ratio"]
        options = bins, 1 / stride, ratio, aligned, mode, given.get("clockwise", 0)
        pooled = detection.roi_align(levels[level], roi[None], *options)[0]
        y[row] = pooled if mode == "avg" else np.where(pooled == -10000, np.finfo(np.float32).min, pooled)
    return y


def carafe(x, masks, *, kernel_size, group_size, scale_factor):
    (batch, channels, height, width), scale, reach = x.shape, int(scale_factor), kernel_size // 2
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (reach, reach), (reach, reach)])
    masks = masks.reshape(batch, group_size, kernel_size, kernel_size, *masks.shape[2:])
    masks = masks.repeat(channels // group_size, 1)
    y = sum(
        padded[..., i : i + height, j : j + width].repeat(scale, 2).repeat(scale, 3) * masks[:, :, i, j]
        for i, j in np.ndindex(kernel_size, kernel_size)
    )
    return y.astype(x.dtype)


def grid_priors(anchors, rows, columns, *, stride_h, stride_w):
    shifts = [[x * stride_w, y * stride_h] * 2 for y, x in np.ndindex(len(rows), len(columns))]
    return (np.array(shifts, anchors.dtype).reshape(-1, 1, 4) + anchors).reshape(-1, 4)


def deformable_attention(value, sizes, starts, locations, weights, **_):
    y = np.zeros((*weights.shape[:3], value.shape[3]))
    for n, query, head, level, point in np.ndindex(*weights.shape):
        pixels = value[n, starts[level] :, head][: sizes[level].prod()]
        position = locations[n, query, head, level, point, ::-1].astype(float) * sizes[level] - 0.5
        sample = detection.between(pixels.T.reshape(-1, *sizes[level]), *position)
        y[n, query, head] += sample * weights[n, query, head, level, point]
    return y.astype(value.dtype)
