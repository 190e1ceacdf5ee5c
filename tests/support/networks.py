"""Small random detectors, written straight as ONNX, with the blocks that real ones have."""

import cv2
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from calibration.session import open_session
from edge.manifest import Description, Head
from edge.packing import synthetic_frames

SIZE = (64, 96)


class Builder:
    def __init__(self):
        self.nodes, self.constants = [], []
        self.random = np.random.default_rng(0)

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [f"{op}{len(self.nodes)}.{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, inputs, outputs, kernel=1, stride=1, act="silu", groups=1, gain=1.5):
        shape = (outputs, inputs // groups, kernel, kernel)
        weights = self.random.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)
        bias = self.random.normal(0, 0.3, outputs)
        geometry = {"strides": [stride] * 2, "pads": [(kernel - 1) // 2] * 4, "group": groups}
        x = self.node("Conv", x, np.float32(weights), np.float32(bias), **geometry)
        if act == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        return self.node(act, x) if act else x

    def pixels(self):
        planes = self.node("Cast", "image", to=TensorProto.FLOAT)
        return self.node("Transpose", planes, perm=[0, 3, 1, 2])

    def finish(self, *outputs):
        image = helper.make_tensor_value_info("image", TensorProto.UINT8, [1, *SIZE, 3])
        declared = [helper.make_tensor_value_info(o, TensorProto.FLOAT, None) for o in outputs]
        graph = helper.make_graph(self.nodes, "random", [image], declared, self.constants)
        opsets = [helper.make_opsetid("", 17)]
        return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()


def yolo_body(net):
    """A stem, a split with a residual, pooling, upsampling and concatenations."""
    x = net.conv(net.pixels(), 3, 16, 6, 2, gain=0.02)
    x = net.conv(net.conv(x, 16, 32, 3, 2), 32, 32, 3, 2)
    left, right = net.node("Split", net.conv(x, 32, 32), outputs=2, axis=1)
    summed = net.node("Add", right, net.conv(net.conv(right, 16, 16), 16, 16, 3))
    fine = net.conv(net.node("Concat", left, right, summed, axis=1), 48, 32)
    coarse = net.node("MaxPool", net.conv(fine, 32, 32, 3, 2), kernel_shape=[3, 3], pads=[1] * 4)
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    coarse = net.node("Resize", coarse, "", np.float32([1, 1, 2, 2]), **rule)
    return net.conv(net.node("Concat", coarse, fine, axis=1), 64, 32)


def mobile_body(net):
    """Depthwise layers of awkward widths, ReLU, hard swish, linear layers and a pooled gate."""
    x = net.conv(net.pixels(), 3, 16, 3, 2, "HardSwish", gain=0.02)
    x = net.conv(net.conv(x, 16, 24, act="Relu"), 24, 24, 3, 2, "Relu", groups=24)
    narrow = net.conv(x, 24, 24, 3, 2, act=None)
    x = net.conv(net.conv(narrow, 24, 72, act="HardSwish"), 72, 72, 5, 1, "HardSwish", groups=72)
    gate = net.conv(net.node("GlobalAveragePool", x), 72, 24, act="Relu")
    x = net.node("Mul", x, net.conv(gate, 24, 72, act="HardSigmoid"))
    return net.conv(net.node("Add", narrow, net.conv(x, 72, 24, act=None)), 24, 32, act="Relu")


def random_detector(body=yolo_body, classes=2, layout="anchors", box_branch=False):
    """The FP32 graph and its description. It finds a few cell-sized objects in each frame."""
    net = Builder()
    features = body(net)

    def head(means, spreads, features=features):
        samples = np.hstack([each.reshape(32, -1) for each in _features(net.finish(features))])
        weights = net.random.normal(0, 1, (len(means), 32))
        weights *= (spreads / (weights @ samples).std(axis=1))[:, None]
        bias = means - weights @ samples.mean(axis=1)
        return net.node("Conv", features, np.float32(weights[..., None, None]), np.float32(bias))

    if layout == "anchors":
        spreads = np.array([0.2] * 4 + [1.5] + [0.3] * classes)
        outputs = [head(np.array([0] * 4 + [-2.5, 3] + [-2] * (classes - 1)), spreads)]
        kind = Head(layout=layout, strides=[8], anchors=[[(8, 8)]])
    else:
        sides = net.conv(net.conv(features, 32, 16, 3), 16, 32, 3) if box_branch else features
        outputs = [head(np.full(4, 0.5), 0.05, sides), head(np.full(classes, -4), 1.2)]
        kind = Head(layout=layout, strides=[8])
    names = [f"class {index}" for index in range(classes)]
    model = Description(
        name="random", task="detect", classes=names, input_shape=(1, *SIZE, 3), head=kind
    )
    return net.finish(*outputs), model


def _features(graph):
    run = open_session(graph)
    return [run(frame.reshape(1, *SIZE, 3))[0] for frame in synthetic_frames(8, SIZE)]


def write_frames(folder, count, skip=0):
    """Varied synthetic images. Those after the first `skip` differ from those before."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:03}.png" for index in range(count)]
    for path, frame in zip(paths, synthetic_frames(skip + count, SIZE)[skip:], strict=True):
        cv2.imwrite(str(path), frame.reshape(*SIZE, 3))
    return paths
