"""Runs in the peers' environment: makes every format that they offer, in the current folder.

convert.py WEIGHTS COCO TRAINING_DATA HEIGHT WIDTH
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import torch
import yaml
from loops import prepare_yolov5, yolov5_input

Size = tuple[int, int]

CALIBRATION_IMAGES = 100
# Small batches and no mosaics, so that a quarter of an hour on two cores is enough to find people.
TRAINING = {"epochs": 16, "imgsz": 384, "batch": 8, "nbs": 8, "mosaic": 0.0, "optimizer": "AdamW"}
SCHEDULE = {"lr0": 0.002, "warmup_epochs": 1, "warmup_bias_lr": 0.0}


def convert_yolov5(weights: Path, calibration: Path, size: Size) -> None:
    """Its own exporter needs a PyTorch and an OpenVINO that are gone; these are the same steps."""
    import nncf
    import openvino

    prepare_yolov5()
    from yolov5.models.experimental import attempt_load

    shutil.copyfile(weights, "yolov5n.pt")
    network = attempt_load("yolov5n.pt", device="cpu", inplace=False)
    network.model[-1].export = True
    example = torch.zeros(1, 3, *size)
    network(example)
    torch.onnx.export(network, (example,), "yolov5n.onnx", opset_version=17, dynamo=False)
    model = openvino.convert_model("yolov5n.onnx")
    images = sorted(calibration.iterdir())
    samples = nncf.Dataset(images, lambda file: yolov5_input(cv2.imread(str(file)), size).numpy())
    int8 = nncf.quantize(model, samples, preset=nncf.QuantizationPreset.MIXED)
    for name, each in (("yolov5n", model), ("yolov5n_int8", int8)):
        stem = Path(f"{name}_openvino_model", name)
        openvino.save_model(each, stem.with_suffix(".xml"), compress_to_fp16=False)
        stem.with_suffix(".yaml").write_text(yaml.safe_dump({"stride": 32, "names": network.names}))


def copy_training_data(dataset: Path) -> None:
    """Copied, because Ultralytics writes a cache beside the labels. It calibrates on its `val`."""
    images = sorted((dataset / "images/train").iterdir())
    calibration = images[:: max(len(images) // CALIBRATION_IMAGES, 1)][:CALIBRATION_IMAGES]
    for split, files in (("train", images), ("calib", calibration)):
        for kind in ("images", "labels"):
            Path("data", kind, split).mkdir(parents=True, exist_ok=True)
        for image in files:
            label = dataset / "labels/train" / f"{image.stem}.txt"
            shutil.copyfile(image, Path("data/images", split, image.name))
            shutil.copyfile(label, Path("data/labels", split, label.name))
    names = dict(enumerate((dataset / "classes.txt").read_text().splitlines()))
    splits = {"path": str(Path("data").resolve()), "train": "images/train", "val": "images/calib"}
    Path("data.yaml").write_text(yaml.safe_dump({**splits, "names": names}))


def train_yolo11() -> None:
    """From random weights."""
    import matplotlib
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR

    # Without a font of this name it tries to download one.
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copyfile(font, USER_CONFIG_DIR / "Arial.ttf")
    model = YOLO("yolo11n.yaml")
    where = {"project": str(Path.cwd()), "name": "training", "exist_ok": True}
    model.train(data="data.yaml", val=False, plots=False, **TRAINING, **SCHEDULE, **where)
    shutil.copyfile("training/weights/last.pt", "yolo11n.pt")


def export_yolo11(size: Size, **options: object) -> None:
    from ultralytics import YOLO

    YOLO("yolo11n.pt").export(imgsz=size, **options)


def main(weights: Path, coco: Path, training_data: Path, size: Size) -> None:
    steps: dict[str, Callable[[], None]] = {
        "yolov5n_int8_openvino_model": lambda: convert_yolov5(weights, coco / "images/calib", size),
        "data.yaml": lambda: copy_training_data(training_data),
        "yolo11n.pt": train_yolo11,
        "yolo11n.onnx": lambda: export_yolo11(size, format="onnx"),
        "yolo11n_openvino_model": lambda: export_yolo11(size, format="openvino"),
        "yolo11n_int8_openvino_model": lambda: export_yolo11(
            size, format="openvino", int8=True, data="data.yaml"
        ),
        "yolo11n_ncnn_model": lambda: export_yolo11(size, format="ncnn"),
    }
    for product, make in steps.items():
        if not Path(product).exists():
            make()


if __name__ == "__main__":
    weights, coco, training_data = map(Path, sys.argv[1:4])
    main(weights, coco, training_data, (int(sys.argv[4]), int(sys.argv[5])))
