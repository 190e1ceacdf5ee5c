"""Whether the service is installed and running, and its page can listen."""

from pathlib import Path

from edge.ops.doctor.results import Box, Results, fail, ok, warn
from edge.ops.install import Installer
from edge.ops.units import own_command
from edge.ops.web.server import listen


def check_service(box: Box) -> Results:
    if box.installed and (steps := Installer(Path("/"), own_command()).install()):
        fix = "Run `sudo edgewatch install`."
        yield warn(f"the installation is behind; it has yet to {steps[0].description}", fix)
    if box.health is None:
        start = "sudo systemctl start edgewatch"
        command = start if box.installed else f"edgewatch run --config {box.config_path}"
        yield warn("it is not running, so nothing is watched", f"Run `{command}`.")
        yield from _check_port(box)
        return
    if stalled := box.health["stalled"]:
        fix = "The watchdog will restart it; `journalctl -u edgewatch` shows why."
        yield fail(f"stalled: {', '.join(stalled)}", fix)
    if problem := box.health["reload_problem"]:
        yield warn(f"its last reload failed: {problem}", "Mend that, and reload it again.")
    for incident in box.health["incidents"]:
        # The faults of cameras and PIR nodes belong to their own checks.
        if incident["type"] == "fault" and incident["evidence"][0]["kind"] == "system":
            resolve = f"sudo edgewatch ack --resolve {incident['incident']}"
            yield fail(incident["reason"], f"Mend that. If the fault stays open, run `{resolve}`.")
    yield ok(f"version {box.health['version']} is running")


def _check_port(box: Box) -> Results:
    web = box.config.web
    if not web.enabled:
        return
    try:
        listen(web).close()
    except OSError as error:
        fix = "Choose another `port` or `host` under [web]. Alarms do not depend on the page."
        yield warn(f"the page cannot listen at {web.url(web.port)}: {error.strerror}", fix)
