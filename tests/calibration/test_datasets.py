import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from calibration.datasets import dataset_splits, load_dataset
from edge.errors import InputError
from edge.vision.sources import read_image
from tests.support.common import shared_data

BOX = [0.1, 0.2, 0.5, 0.8]  # of a helmet, in an image of 100 x 50
LINE = "1 0.3 0.5 0.4 0.6\n"
NAMES = "head\nhelmet\n"


def picture(mode="RGB", size=(100, 50), kind="JPEG", orientation=1):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.new(mode, size).save(buffer, kind, exif=exif)
    return buffer.getvalue()


def xml(size=(100, 50), box=(11, 11, 50, 40), name="helmet", extra="", file="a.jpg"):
    corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    return (
        f"<annotation><filename>{file}</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>{name}</name>{extra}"
        f"<bndbox>{''.join(f'<{k}>{v}</{k}>' for k, v in corners)}</bndbox></object></annotation>"
    )


def coco(file="a.jpg", size=(100, 50), categories=({"id": 7, "name": "helmet"},), **annotation):
    return json.dumps(
        {
            "images": [{"id": 3, "file_name": file, "width": size[0], "height": size[1]}],
            "annotations": [
                {"image_id": 3, "category_id": 7, "bbox": [10, 10, 40, 30], **annotation}
            ],
            "categories": categories,
        }
    )


def coco_of(*images):
    """From (id, file name) pairs; the helmet is in image 3."""
    entries = [{"id": number, "file_name": name} for number, name in images]
    return json.dumps(json.loads(coco()) | {"images": entries})


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def yolo(line=LINE, **more):
    return {"a.jpg": JPEG, "a.txt": line, "classes.txt": NAMES, **more}


JPEG = picture()
ROBOFLOW_ROOT = {"id": 0, "name": "workers", "supercategory": "none"}
LAYOUTS = {
    "labelImg YOLO": yolo(),
    "YOLO by split": {
        "images/val/a.jpg": JPEG,
        "labels/val/a.txt": LINE,
        "images/train/a.jpg": JPEG,
        "labels/train/a.txt": "0 .5 .5 1 1",
        "classes.txt": NAMES,
    },
    "Roboflow YOLO": {
        "valid/images/a_jpg.rf.12.jpg": JPEG,
        "valid/labels/a_jpg.rf.12.txt": LINE.strip(),
        "train/images/b.jpg": JPEG,
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: ['no', helmet]",
    },
    "data.yaml from another machine": {
        "images/night/a.jpg": JPEG,
        "labels/night/a.txt": LINE,
        "images/day/b.jpg": JPEG,
        "site.yml": "path: C:\\data\nval: C:\\data\\images\\night\nnames:\n  1: helmet\n  0: head",
    },
    "CVAT YOLO 1.1": {
        "obj_train_data/a.PNG": picture("RGBA", kind="PNG"),
        "obj_train_data/a.txt": LINE,
        "obj.names": NAMES,
        "train.txt": "data/obj_train_data/a.PNG\n",
    },
    "CVAT Ultralytics": {
        "images/train/a.jpg": JPEG,
        "labels/train/a.txt": LINE,
        "train.txt": "data/images/train/a.jpg\n",
        "data.yaml": "names:\n  0: head\n  1: helmet\npath: .\ntrain: train.txt",
    },
    "from Windows and a Mac": {
        "images/工地 1.JPG": picture("L"),
        "images/._工地 1.JPG": b"\0",
        "__MACOSX/b.jpg": b"\0",
        "labels/工地 1.TXT": "\ufeff\r\n" + LINE.replace("\n", " \r\n"),
        "classes.txt": "\ufeffhead\r\nhelmet \r\n\r\n",
    },
    "YOLO in another case": {"Images/A.jpg": JPEG, "Labels/a.txt": LINE, "classes.txt": NAMES},
    "labelImg's list beside the labels, and a stale one above": {
        "images/a.jpg": JPEG,
        "labels/a.txt": LINE,
        "labels/classes.txt": NAMES,
        "classes.txt": "helmet\nhead\nvest",
    },
    "YOLO beside a CreateML file": yolo(**{"a.json": '[{"image": "a.jpg", "annotations": []}]'}),
    "Label Studio YOLO": yolo(**{"notes.json": '{"categories": [{"id": 0}], "info": {}}'}),
    "YOLO beside a summary": yolo(**{"stats.json": '{"annotations": 1, "images": ["a.jpg"]}'}),
    "class names in another case": {"a.jpg": JPEG, "a.txt": LINE, "Classes.txt": NAMES},
    "unzipped into a folder, with data.yaml": {
        "site/valid/images/a.jpg": JPEG,
        "site/valid/labels/a.txt": LINE,
        "site/data.yaml": "val: ../valid/images\nnames: [head, helmet]",
    },
    "unzipped into a folder, with classes.txt": {
        "site/images/val/a.jpg": JPEG,
        "site/labels/val/a.txt": LINE,
        "site/classes.txt": NAMES,
    },
    "validation images beside the dataset": {
        "images/b.jpg": JPEG,
        "../site 2/images/a.jpg": JPEG,
        "../site 2/labels/a.txt": LINE,
        "data.yaml": "train: images\nval: ../site 2/images\nnames: [head, helmet]",
    },
    "semicolons and decimal commas": yolo("1;0,3;0,5;0,4;0,6"),
    "spaces and decimal commas": yolo("1 0,3 0,5 0,4 0,6"),
    "commas": yolo("1.0,0.3,0.5,0.4,0.6"),
    "a confidence and a comment": yolo("# seen\n1\t.3\t.5\t.4\t.6\t.93"),
    "a polygon": yolo("1 .1 .2 .5 .3 .2 .8"),
    "a pose": yolo(
        "1 .3 .5 .4 .6 .2 .3 .4 .4", **{"data.yaml": "kpt_shape: [2, 2]\nnames: [a, helmet]"}
    ),
    "labels named after the whole file": {"a.jpg": JPEG, "a.jpg.txt": LINE, "classes.txt": NAMES},
    "an accent as a Mac spells it": {"e\u0301.jpg": JPEG, "\xe9.txt": LINE, "classes.txt": NAMES},
    "beside other YAML that is not UTF-8": yolo(**{"notes.yaml": b"caf\xe9: 1"}),
    "a box without area": yolo(LINE + "0 .5 .5 0 0"),
    "labelImg VOC": {"a.jpg": JPEG, "a.xml": "\ufeff" + xml(name=" helmet\n", file="old.png")},
    "VOC with image sets": {
        "JPEGImages/a.1.jpg": JPEG,
        "JPEGImages/b.jpg": JPEG,
        "Annotations/a.1.xml": xml(),
        "ImageSets/Main/val.txt": "a.1\r\n",
        "ImageSets/Main/helmet_val.txt": "a.1  1\n",
        "ImageSets/Main/train.txt": "b\n",
    },
    "Roboflow VOC": {
        "valid/a.jpg": JPEG,
        "valid/a.xml": xml(),
        "train/a.jpg": JPEG,
        "train/a.xml": xml(name="head"),
    },
    "CVAT VOC": {
        "JPEGImages/a.jpg": JPEG,
        "Annotations/a.xml": xml(box=("10.0", "10.0", "50.0", "40.0")),
        "ImageSets/Main/default.txt": "a\n",
        "ImageSets/Main/helmet_default.txt": "a  1\n",
    },
    # HCIILAB/SCUT-HEAD-Dataset-Release#4
    "VOC with a zero size": {"a.jpg": JPEG, "a.xml": xml(size=(0, 0))},
    "VOC with a box without area": {
        "a.jpg": JPEG,
        "a.xml": xml().replace("</annotation>", "<object>" + xml(box=[9] * 4).split("<object>")[1]),
    },
    "VOC with width and height swapped": {"a.jpg": JPEG, "a.xml": xml(size=(50, 100))},
    "VOC of an image shrunk since": {"a.jpg": picture(size=(50, 25)), "a.xml": xml()},
    "VOC left over from a deleted image": {
        "a.jpg": JPEG,
        "a.xml": xml(),
        "b.xml": xml(name="head"),
        "c.xml": xml(file="c.jpg"),
    },
    "VOC left over in another camera's folder": {
        "cam1/a.jpg": JPEG,
        "cam1/a.xml": xml(),
        "cam2/a.xml": xml(name="head"),
    },
    "VOC with masks": {"masks/a.png": picture(size=(9, 9)), "photos/a.jpg": JPEG, "a.xml": xml()},
    "VOC found by its filename": {"a.jpg": JPEG, "labels/1.xml": xml(file="C:\\x\\a.jpg")},
    "VOC of a phone's photo": {"a.jpg": picture(size=(50, 100), orientation=6), "a.xml": xml()},
    "COCO": {
        "val2017/a.jpg": JPEG,
        "train2017/a.jpg": picture(size=(50, 100)),
        "annotations/instances_val2017.json": coco(),
        "annotations/captions_val2017.json": '{"images": []}',
    },
    "Roboflow COCO": {
        "valid/a.jpg": JPEG,
        "valid/_annotations.coco.json": coco(
            categories=[ROBOFLOW_ROOT, {"id": 7, "name": "helmet"}]
        ),
    },
    "COCO from a Mac": {"e\u0301.jpg": JPEG, "all.json": coco("\xe9.jpg")},
    "COCO from a data frame": {"a.jpg": JPEG, "all.json": coco(image_id=3.0, category_id="7")},
    "COCO of frames from several videos": {
        "frames/one/a.jpg": picture(size=(9, 9)),
        "frames/two/a.jpg": JPEG,
        "all.json": coco("two/a.jpg"),
    },
    "CVAT COCO": {
        "images/default/a.jpg": JPEG,
        "annotations/instances_default.json": "\ufeff" + coco("day\\a.jpg", size=(0, 0)),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_helmet(tmp_path, layout):
    dataset = load_dataset(write(tmp_path / "my data", LAYOUTS[layout]))
    (sample,) = dataset.samples
    assert [dataset.classes[class_id] for class_id in sample.class_ids] == ["helmet"]
    assert sample.boxes == pytest.approx(np.array([BOX]))
    assert "workers" not in dataset.classes
    assert read_image(sample.image).shape in ((50, 100, 3), (25, 50, 3))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_the_stored_pixels_turn_with_the_photo(tmp_path, orientation):
    image, exif = Image.new("L", (100, 50)), Image.Exif()
    image.paste(255, (10, 5, 50, 20))
    exif[0x0112] = orientation
    image.save(tmp_path / "a.jpg", exif=exif)
    (sample,) = load_dataset(write(tmp_path, {"a.xml": xml(box=(11, 6, 50, 20))})).samples
    rows, columns = np.nonzero(read_image(sample.image)[..., 0] > 128)
    bright = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert sample.boxes[0] * [50, 100, 50, 100] == pytest.approx(bright)


def test_missing_and_empty_label_files_are_backgrounds(tmp_path):
    files = yolo(**{"b.jpg": JPEG, "b.txt": "", "c.jpg": JPEG})
    assert [len(each.boxes) for each in load_dataset(write(tmp_path, files)).samples] == [1, 0, 0]


def test_labels_and_splits_that_lead_nowhere_are_named(tmp_path, caplog):
    config = "val: typo\ntest: ../test/images\nnames: [a, b]"
    load_dataset(write(tmp_path, yolo(**{"b.heic": b"", "b.txt": LINE, "data.yaml": config})))
    split, labels = caplog.messages
    assert "val: typo" in split
    assert labels.startswith("left out 1 label files") and labels.endswith("b.txt")


def test_a_split_that_is_not_there_is_not_taken_for_all_the_images(tmp_path):
    files = {"images/train/a.jpg": JPEG, "labels/train/a.txt": LINE}
    files["data.yaml"] = "train: images/train\nval: ../valid/images\nnames: [a, b]"
    assert dataset_splits(write(tmp_path, files)) == ["train"]


def test_labels_in_a_misnamed_folder_are_named(tmp_path, caplog):
    files = {"images/1/a.jpg": JPEG, "labels/1/a.txt": LINE, "images/2/b.jpg": JPEG}
    load_dataset(write(tmp_path, files | {"labels/two/b.txt": LINE}))
    assert caplog.messages[0].endswith("two/b.txt")


def test_voc_labels_do_not_pass_to_a_namesake_in_another_split(tmp_path):
    files = {"val/a.jpg": JPEG, "val/b.jpg": JPEG, "val/b.xml": xml(), "train/a.xml": xml()}
    assert [len(each.boxes) for each in load_dataset(write(tmp_path, files)).samples] == [0, 1]


def test_a_class_is_renamed_however_its_accent_is_encoded(tmp_path):
    dataset = load_dataset(write(tmp_path, yolo(**{"classes.txt": "te\u0302te\nhelmet"})))
    assert dataset.renamed({"t\xeate": "head"}).classes == ["head", "helmet"]


def test_a_no_break_space_in_a_class_name_is_a_space(tmp_path):
    files = yolo(**{"classes.txt": "head\nhard\xa0hat"})
    assert load_dataset(write(tmp_path, files)).classes == ["head", "hard hat"]


def test_difficult_and_crowd_flags(tmp_path):
    difficult = {"a.jpg": JPEG, "a.xml": xml(extra="<difficult>1</difficult>")}
    crowd = {"a.jpg": JPEG, "all.json": coco(iscrowd=1)}
    for name, files, flags in (("voc", difficult, (1, 0)), ("coco", crowd, (1, 1))):
        (sample,) = load_dataset(write(tmp_path / name, files)).samples
        assert (sample.ignored[0], sample.crowd[0]) == flags


@pytest.mark.parametrize(
    ("layout", "inside"),
    [
        ("YOLO by split", "images/val"),
        ("Roboflow YOLO", "valid"),
        ("Roboflow YOLO", "data.yaml"),
        ("COCO", "annotations/instances_val2017.json"),
    ],
)
def test_a_split_or_a_file_can_be_named_directly(tmp_path, layout, inside):
    dataset = load_dataset(write(tmp_path, LAYOUTS[layout]) / inside)
    assert (len(dataset.samples), dataset.classes[-1]) == (1, "helmet")


@pytest.mark.parametrize("inside", ["test", "test/images"])
def test_a_splits_folder_gives_its_own_images_whatever_data_yaml_lists(tmp_path, inside):
    files = LAYOUTS["Roboflow YOLO"] | {"test/images/t.jpg": JPEG, "test/labels/t.txt": LINE}
    dataset = load_dataset(write(tmp_path, files) / inside)
    assert [sample.image.name for sample in dataset.samples] == ["t.jpg"]
    assert dataset.classes == ["no", "helmet"]


def test_splits(tmp_path):
    root = write(tmp_path, LAYOUTS["Roboflow YOLO"])
    assert dataset_splits(root) == ["train", "val"]
    assert load_dataset(root, "valid").split == "val"
    with pytest.raises(InputError, match="no split 'test'; it has: train, val"):
        load_dataset(root, "test")


def test_classes_without_names_take_the_models(tmp_path):
    dataset = load_dataset(write(tmp_path, {"a.jpg": JPEG, "a.txt": LINE}))
    assert dataset.named_for(["head", "helmet", "vest"]).classes == ["head", "helmet"]
    with pytest.raises(InputError, match=r"name them in a classes\.txt"):
        dataset.named_for(["head"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": JPEG}, "no images with YOLO, Pascal VOC or COCO labels"),
        (yolo("\n2 .5 .5 .1 .1"), r"a\.txt, line 2: class 2 is not one of 0 to 1"),
        (yolo("1 30 25 40 30"), "not pixels"),
        (yolo("1 .5 .5 .1"), "expected 'class x y width height'"),
        (yolo("1 nan .5 .1 .1"), "not a finite number"),
        (yolo(LINE.encode("utf-16")), "save it as UTF-8"),
        (yolo(LINE * 10_001 + "never read"), "more than 10,000 boxes"),
        (yolo(**{"classes.txt": "a\n" * 10_001}), "more than 10,000 classes"),
        (yolo(b" " * (2**24 + 1)), "larger than the 16 MB"),
        (yolo(**{"classes.txt": "head\n\nhelmet\n"}), "line 2 is empty"),
        (yolo(**{"b.jpg": JPEG, "b.xml": xml()}), r"mixes label formats.*a\.jpg has only"),
        (
            {f"day/{name}": content for name, content in yolo().items()}
            | {"night/a.jpg": JPEG, "night/a.txt": LINE, "night/classes.txt": "helmet\nhead"},
            "number the classes differently",
        ),
        (yolo(**{"data.yaml": "names: [a"}), "not valid YAML"),
        (yolo(**{"data.yaml": 'names: ["\\UFFFFFFFF"]'}), "not valid YAML"),
        (yolo(**{"a.yaml": "names: [a, b]", "b.yaml": "names: [b, a]"}), "name the one to use"),
        ({"a.jpg": JPEG, "val.json": coco(bbox=[])}, r"bbox of image 3 is not \[x, y"),
        (yolo(**{"data.yaml": "names: {1: a}"}), "'names' must list the classes"),
        ({"a.jpg": JPEG, "a.xml": xml()[:-5]}, "not valid XML"),
        ({"a.jpg": JPEG, "a.xml": xml(box=(1, 2, 3, ""))}, "needs a <name> and a <bndbox>"),
        ({"a.jpg": JPEG, "a.xml": xml(box=BOX)}, "must be pixels, not fractions"),
        ({"a.jpg": JPEG, "a.xml": xml().replace("annotation", "Labels")}, "not <Labels>"),
        ({"a.jpg": JPEG, "val.json": coco(bbox=[0.1, 0.2, 0.4, 0.6])}, "must be pixels"),
        ({"a.jpg": JPEG, "val.json": coco_of((3, "a.jpg"), (3, "b.jpg"))}, "both have the id 3"),
        (
            {"a.jpg": JPEG, "val.json": coco(categories=[{"id": 7, "name": n} for n in "ab"])},
            "a and b both have the id 7",
        ),
        (
            {"one/a.jpg": JPEG, "val.json": coco_of((2, "one/a.jpg"), (3, "two/a.jpg"))},
            r"lists one/a\.jpg and two/a\.jpg, but there is only",
        ),
        ({"a.jpg": JPEG, "val.json": coco().replace('"id": 7', '"id": 1e999')}, "not a valid COCO"),
        ({"a.jpg": b"text", "a.xml": xml()}, "not a readable image"),
        ({"b.jpg": JPEG, "val.json": coco()}, r"lists a\.jpg, which is not in"),
        ({"a.jpg": JPEG, "val.json": coco(category_id=8)}, "unknown category_id 8"),
        ({"a.jpg": JPEG, "val.json": coco()[:-9]}, "not a valid COCO detection file"),
        ({"a.jpg": JPEG, "val.json": '{"images": ' + "[" * 100_000}, "not a valid COCO"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path, files))


def test_xml_entities_cannot_exhaust_memory(tmp_path):
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
    bomb = f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e11;</annotation>'
    with pytest.raises(InputError, match="not valid XML"):
        load_dataset(write(tmp_path, {"a.jpg": JPEG, "a.xml": bomb}))


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("labelImg YOLO", "a.txt"),
        ("CVAT Ultralytics", "data.yaml"),
        ("labelImg VOC", "a.xml"),
        ("CVAT COCO", "annotations/instances_default.json"),
    ],
)
def test_a_damaged_file_gives_sound_boxes_or_a_message(tmp_path, layout, name):
    root, clean = write(tmp_path, LAYOUTS[layout]), LAYOUTS[layout][name]
    junk = st.text('0189-.,;e"[]{}<>/:&* \n\0', max_size=4) | st.sampled_from(["null", "1e999"])

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(clean)), st.integers(0, 6), junk)
    def check(start, length, text):
        write(root, {name: clean[:start] + text + clean[start + length :]})
        with contextlib.suppress(InputError):
            dataset = load_dataset(root)
            for sample in dataset.samples:
                assert ((sample.boxes >= 0) & (sample.boxes <= 1)).all()
                assert (sample.class_ids < len(dataset.classes)).all()

    check()


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [
        ("coco_val500", 500, 4371 + 53),
        ("cones", 40, 77),
        ("gestures", 212, 212),
        ("helmet", 200, 323 + 520),
        ("helmet_voc", 60, 254),
        ("potholes", 60, 144),
        ("urfd_boxes", 184, 37 + 150),
        ("voc_street", 222, 1513),
    ],
)
def test_real_datasets_load_as_they_stand(name, images, boxes):
    samples = load_dataset(shared_data(name)).samples
    assert (len(samples), sum(len(sample.boxes) for sample in samples)) == (images, boxes)
