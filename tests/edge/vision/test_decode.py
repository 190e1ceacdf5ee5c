import numpy as np
import pytest

from edge.manifest import Description, Encoding, Graph, Head
from edge.vision.decode import Decoder
from edge.vision.preprocess import Placement

AS_IS = Placement(scale=1, left=0, top=0, width=640, height=384)
ANCHORS = Head(layout="anchors", strides=[8], anchors=[[(10, 20), (16, 6)]])
DISTANCES = Head(layout="distances", strides=[8], bins=4)
SURE, NEVER = 20, -20


def model(head, **fields):
    shape = 1, 384, 640, 3
    return Description(
        name="m", task="detect", classes=["a", "b"], input_shape=shape, head=head, **fields
    )


def anchors_with(*cells, class_logits=(NEVER, 0)):
    level = np.full((2, 7, 48, 80), NEVER, np.float32)
    for anchor, y, x in cells:
        level[anchor, :, y, x] = 0, 0, 0, 0, SURE, *class_logits
    return [level.reshape(1, 14, 48, 80)]


def distances_with_one_box():
    sides, scores = (
        np.full((4, 4, 48, 80), NEVER, np.float32),
        np.full((1, 2, 48, 80), NEVER, np.float32),
    )
    sides[[0, 2], 1, 2, 3] = sides[[1, 3], :2, 2, 3] = 0  # 1 cell to the sides, half up and down
    scores[0, 1, 2, 3] = 0
    return [sides.reshape(1, 16, 48, 80), scores]


ONE_BOX = [
    (ANCHORS, anchors_with((1, 2, 3)), [20, 17, 36, 23]),
    (DISTANCES, distances_with_one_box(), [20, 16, 36, 24]),
    (Head(layout="rows"), [np.float32([[[28, 20, 16, 6, 0.5, 0.1, 1]]])], [20, 17, 36, 23]),
    (
        Head(layout="columns"),
        [np.float32([[28, 20, 16, 6, 0.1, 0.5]])[..., None]],
        [20, 17, 36, 23],
    ),
    (Head(layout="boxes"), [np.float32([[[20, 17, 36, 23, 0.5, 1]]])], [20, 17, 36, 23]),
]


@pytest.mark.parametrize(("head", "outputs", "box"), ONE_BOX)
def test_every_layout(head, outputs, box):
    decode = Decoder(model(head))
    assert decode(outputs, AS_IS, 0.49).as_json() == [{"label": "b", "score": 0.5, "box": box}]
    assert decode(outputs, AS_IS, 0.51).boxes.shape == (0, 4)


@pytest.mark.parametrize(("head", "outputs", "box"), ONE_BOX[:2])
def test_heads_packed_as_bytes_with_channels_last(head, outputs, box):
    scales = [np.resize([0.25, 0.5, 1.0], output.shape[1]) for output in outputs]
    encodings = [Encoding(scale=list(s), offset=[NEVER], channels_last=True) for s in scales]
    packed = [
        np.uint8((o.transpose(0, 2, 3, 1) - NEVER) / s)
        for o, s in zip(outputs, scales, strict=True)
    ]
    decode = Decoder(model(head), Graph.model_construct(outputs=encodings))
    assert decode(packed, AS_IS, 0.25).as_json() == [{"label": "b", "score": 0.5, "box": box}]


@pytest.mark.parametrize("threshold", [0, 0.25, 1])
def test_a_deferred_head_gives_what_the_whole_one_does(threshold):
    random = np.random.default_rng(0)
    features = random.integers(0, 256, (1, 6, 10, 5), np.uint8)
    weights = random.normal(0, 0.005, (6, 14)).astype(np.float32)
    whole = features @ weights[:-1] + weights[-1]
    decode = Decoder(model(ANCHORS), Graph.model_construct(outputs=[Encoding(deferred=True)]))
    found = decode([whole[..., 4::7], features, weights], AS_IS, threshold)
    expected = Decoder(model(ANCHORS))([whole.transpose(0, 3, 1, 2)], AS_IS, threshold)
    assert found.labels == expected.labels
    assert found.boxes == pytest.approx(expected.boxes, abs=1e-3)
    assert found.scores == pytest.approx(expected.scores, abs=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_a_deferred_box_branch_gives_what_the_whole_one_does(seed):
    random = np.random.default_rng(seed)
    height, width, zero = *random.integers(1, 12, 2), 37
    features = random.integers(0, 256, (1, height, width, 5), np.uint8)
    layers = [random.normal(0, 0.01, (46, 6)), random.normal(size=(55, 7)), random.random((8, 16))]
    first, second, last = (layer.astype(np.float32) for layer in layers)

    def convolved(grid, weights, padding):
        padded = np.pad(grid, [(1, 1), (1, 1), (0, 0)], constant_values=padding)
        shifts = [padded[y : y + height, x : x + width] for y in range(3) for x in range(3)]
        sums = np.concatenate(shifts, axis=2) @ weights[:-1] + weights[-1]
        return sums * (1 + np.tanh(sums / 2)) / 2

    sides = convolved(convolved(features[0], first, zero), second, 0) @ last[:-1] + last[-1]
    scores = random.normal(-seed / 3, 2, (1, 2, height, width)).astype(np.float32)
    graph = Graph.model_construct(outputs=[Encoding(deferred=True, padding=zero), Encoding()])
    found = Decoder(model(DISTANCES), graph).candidates([features, *layers, scores], 0.5)
    expected = Decoder(model(DISTANCES)).candidates([sides.transpose(2, 0, 1)[None], scores], 0.5)
    assert len(found[0])
    assert found[0] == pytest.approx(expected[0], abs=1e-2)


def test_only_evaluation_gives_a_box_several_labels():
    outputs = anchors_with((0, 5, 5), class_logits=(-1, 1))
    assert Decoder(model(ANCHORS))(outputs, AS_IS, 0.1).labels == ["b"]
    assert Decoder(model(ANCHORS), for_eval=True)(outputs, AS_IS, 0.1).labels == ["b", "a"]


@pytest.mark.parametrize(("nms", "kept"), [("iou", 1), ("diou", 2), ("none", 2)])
def test_the_manifest_chooses_the_nms(nms, kept):
    neighbours = anchors_with((1, 5, 5), (1, 5, 6))  # IoU 0.33, DIoU 0.23
    assert len(Decoder(model(ANCHORS, nms=nms, nms_overlap=0.3))(neighbours, AS_IS, 0.1)) == kept


def test_a_crowd_of_hundreds_is_all_reported():
    cells = [(0, y, x) for y in range(2, 46, 3) for x in range(2, 78, 2)]
    assert len(Decoder(model(ANCHORS))(anchors_with(*cells), AS_IS, 0.25)) == len(cells) == 570
