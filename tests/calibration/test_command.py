import cv2
import pytest

from edge.cli import main
from tests.support.bundles import blob_bundle, draw
from tests.support.common import edgewatch, json_lines


@pytest.fixture
def bundle_and_dataset(tmp_path):
    """Two people, of whom the model can see only the bright one."""
    (dataset := tmp_path / "data").mkdir()
    for name, boxes in {"bright": [(80, 60, 240, 180)], "dark": []}.items():
        cv2.imwrite(str(dataset / f"{name}.png"), draw(*boxes))
        (dataset / f"{name}.txt").write_text("1 .5 .5 .5 .5")
    (dataset / "classes.txt").write_text("cone\nworker\n")
    return blob_bundle(tmp_path / "bundle").folder, dataset


def test_json_and_table(bundle_and_dataset):
    done = edgewatch("eval", *bundle_and_dataset, "--rename", "worker=person", "--json")
    (line,) = json_lines(done.stdout)
    assert line["map50"] == pytest.approx(0.5, abs=0.01)
    assert line["map50_95"] == pytest.approx(0.5, abs=0.01)
    assert (line["images"], line["precision"], line["recall"]) == (2, 1, 0.5)
    assert "no such class: cone" in done.stderr
    table = edgewatch("eval", *bundle_and_dataset, "--rename", "worker=person").stdout
    assert table.splitlines()[2].split() == ["person", "2", "0.505", "0.505", "1.000", "0.500"]


def test_a_stray_class_is_named_as_text_and_can_be_merged(bundle_and_dataset, capsys):
    """njvisionpower/Safety-Helmet-Wearing-Dataset#18 labels some helmets "dog"."""
    bundle, dataset = bundle_and_dataset
    (dataset / "classes.txt").write_text("dog\nperson\n\x1b[2J")
    (dataset / "dark.txt").write_text("0 .5 .5 .5 .5")
    for words, objects in (([], 1), (["--rename", "dog=person"], 2)):
        assert main(["eval", str(bundle), str(dataset), "--json", *words]) == 0
        out, err = capsys.readouterr()
        assert json_lines(out)[0]["classes"]["person"]["objects"] == objects
        assert ("dog" in err, "\x1b" in err) == (not words, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no class name in common"),
        (["--split", "test"], "no split 'test'"),
        (["--rename", "worker=person", "--precision", "int8"], "no int8 graph"),
    ],
)
def test_mistakes_exit_with_2(bundle_and_dataset, words, message):
    assert message in edgewatch("eval", *bundle_and_dataset, *words, status=2).stderr
