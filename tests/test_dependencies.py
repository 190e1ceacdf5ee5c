import tomli
from packaging.requirements import Requirement

from tests.support.common import ROOT


def test_pip_leaves_a_jetsons_own_opencv_working():
    """ultralytics/ultralytics#14848 and NVIDIA-ISAAC-ROS/isaac_ros_common#138."""
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["jetson"])
    jetson = {"platform_release": "5.15.148-tegra", "platform_machine": "aarch64"}
    wanted = [each for each in listed if not each.marker or each.marker.evaluate(jetson)]
    assert not any("opencv" in each.name for each in wanted)
    assert any(each.name == "numpy" and "2.0" not in each.specifier for each in wanted)
