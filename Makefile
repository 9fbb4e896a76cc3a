PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO_OUT ?= runs/demo-$(shell date +%Y%m%d-%H%M%S)
DEMO_OUT := $(DEMO_OUT)

.PHONY: demo test gpu lint

demo: $(VENV)/.installed
	$(BIN)/delayed-envs train KeyGiftsSealed-v0 --method trt --out "$(DEMO_OUT)" \
		--env-kwargs delay=100 gift_reward=0,10 --steps 600000 --until-solved
	$(BIN)/delayed-envs explain "$(DEMO_OUT)" --out "$(DEMO_OUT)"

test: $(VENV)/.installed
	$(BIN)/pytest -q -n 2

gpu: $(VENV)/.installed
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no GPU.')"
	$(BIN)/pytest -q -m gpu
	$(BIN)/python benchmarks/gpu.py

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
