PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet
# One tested version, so that a new release of PyTorch cannot break a fresh clone.
TORCH := torch==2.13.0

DEBIAN_PACKAGES := mosquitto mosquitto-clients ffmpeg chromium systemd gcc binutils openssl \
	python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-tools gstreamer1.0-plugins-base \
	gstreamer1.0-plugins-good gstreamer1.0-plugins-bad
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

DEMO_MODEL := $(if $(CHECKPOINT),build/demo-model,$(MODEL))
DEMO_CAMERA := $(or $(CAMERA),$(VIDEO))

.PHONY: demo test lint test-jetson debian-packages

demo: $(VENV)/.demo $(if $(CHECKPOINT),$(VENV)/.export)
	$(if $(CHECKPOINT),$(BIN)/edgewatch export "$(CHECKPOINT)" --out "$(DEMO_MODEL)")
	@$(BIN)/edgewatch demo $(if $(DEMO_MODEL),--model "$(DEMO_MODEL)") \
		$(if $(DEMO_CAMERA),--camera "$(DEMO_CAMERA)")

test: debian-packages lint build/tensorrt
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 3 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-jetson:
	$(PYTHON) -m venv --system-site-packages .venv-jetson
	.venv-jetson/bin/pip install --editable ".[jetson]" onnx pytest pytest-timeout
	.venv-jetson/bin/pytest -m jetson tests/edge/inference/test_jetson.py

debian-packages:
	@test "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(DEBIAN_PACKAGES) 2>&1 | sort -u)" = installed \
	|| { $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --yes --no-install-recommends $(DEBIAN_PACKAGES); }

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(PIP) --editable ".[demo]"
	@touch $@

$(VENV)/.export $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(PIP) $(TORCH) --editable ".[$*]"
	@touch $@

# NVIDIA's Python bindings without their libraries, to check our calls against. They do not exist
# for every Python and platform; the tests that need them then skip.
build/tensorrt: | $(BIN)/pip
	-$(PIP) --no-deps --only-binary :all: --target $@/10.3 tensorrt-cu12-bindings==10.3.0
	-$(PIP) --no-deps --only-binary :all: --target $@/11 'tensorrt-cu13-bindings==11.*'
