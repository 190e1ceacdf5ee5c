"""The checks behind `edgewatch doctor`. They touch only this box and what its settings name."""

# Imported one by one, so that a broken library fails its own checks and no others.
WITHOUT_CONFIG = {
    "software": "software:check_software",
    "board": "system:check_board",
    "devices": "system:list_devices",
}
WITH_CONFIG = {
    "permissions": "system:check_permissions",
    "clock": "system:check_clock",
    "disk": "system:check_disk",
    "camera": "cameras:check_cameras",
    "pir": "pir:check_pir",
    "model": "models:check_models",
    "broker": "broker:check_broker",
    "service": "service:check_service",
}
CHECKS = [*WITHOUT_CONFIG, "config", *WITH_CONFIG]
