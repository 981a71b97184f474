# Short names for the common tasks; the build itself is CMake's. `demo`, `test` and `lint` install
# what they lack: system packages through apt or Homebrew, Python packages into .venv.

PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# A newer compiler's new warnings should not keep anyone from testing. CI turns this on.
WERROR ?= OFF
FUZZ_TARGETS ?= onnx tflite tensorflow nnef npy npz cache state
FUZZ_SECONDS ?= 900

SHELL := bash -o pipefail

PYTHON := .venv/bin/python
PIP := $(PYTHON) -m pip --quiet --disable-pip-version-check
PYTEST := PYTHONPATH="$(CURDIR)/build/dev/python" .venv/bin/pytest -n $(JOBS) --maxprocesses 8
FILES := git ls-files -z --cached --others --exclude-standard
# Half the static analyser's usual paths for each function, which keeps CI within its time.
ANALYZER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=100000
PHOTO := build/demo/packages/skimage/data/chelsea.png

.PHONY: all install demo dev test test-full test-metal test-sanitize test-threads fuzz lint clean packages-build packages-test
.NOTPARALLEL:
.DELETE_ON_ERROR:
MAKEFLAGS += --no-print-directory

all:
	cmake --preset release --log-level=NOTICE -DCMAKE_INSTALL_PREFIX="$(PREFIX)"
	cmake --build build/release --parallel $(JOBS)

install: all
	cmake --install build/release

demo: packages-build all build/demo/resnet-50.onnx $(PHOTO)
	build/release/runnel run build/demo/resnet-50.onnx $(PHOTO)

dev: packages-test .venv/has-tools
	cmake --preset dev --log-level=NOTICE -DRUNNEL_WERROR=$(WERROR) \
		-DPython_EXECUTABLE="$(CURDIR)/$(PYTHON)"
	cmake --build build/dev --parallel $(JOBS)

test: dev
	ctest --test-dir build/dev --output-on-failure --no-tests=error --parallel $(JOBS)
	$(PYTEST)

test-full: test test-sanitize test-threads
	scripts/install-packages cross
	$(PIP) install -r requirements-full.txt
	$(PYTEST) -m slow
	bench/size.sh aarch64

# For a Mac. Elsewhere it runs on the test double.
test-metal: dev
	MTL_DEBUG_LAYER=1 $(PYTEST) --device metal -m '' tests/python/test_devices.py

test-sanitize: packages-test
	cmake --preset sanitize --log-level=NOTICE -DRUNNEL_WERROR=$(WERROR) -DRUNNEL_PYTHON_MODULE=OFF
	cmake --build build/sanitize --parallel $(JOBS)
	ctest --test-dir build/sanitize --output-on-failure --no-tests=error --parallel $(JOBS)

test-threads: dev
	cmake --preset threads --log-level=NOTICE
	cmake --build build/threads --parallel $(JOBS) --target test_pool threads
	build/threads/tests/test_pool
	RUNNEL_EMBEDDING_BUILD=build/threads $(PYTEST) -m '' -k test_threads tests/python/test_embedding.py

# Needs Clang and its libFuzzer. Stops at the first finding, which it leaves in build/fuzz.
fuzz: dev
	cmake --preset fuzz --log-level=NOTICE
	cmake --build build/fuzz --target fuzzer --parallel $(JOBS)
	PYTHONPATH=build/dev/python $(PYTHON) tests/fuzz/seeds.py build/fuzz/corpus $(FUZZ_TARGETS)
	for target in $(FUZZ_TARGETS); do \
		build/fuzz/tests/fuzz/fuzzer --target=$$target build/fuzz/corpus/$$target \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=256 \
			-artifact_prefix=build/fuzz/$$target- -print_final_stats=1 || exit; \
	done

# clang-tidy gets one file at a time: given several, it misreads va_start in all but the first.
lint: dev
	scripts/install-packages lint
	$(FILES) '*.c' '*.h' '*.cl' '*.clh' '*.hpp' | xargs -0 clang-format --dry-run --Werror
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	$(FILES) '*.c' | xargs -0 -n 1 -P $(JOBS) clang-tidy -p build/dev --quiet \
		--extra-arg=-fno-caret-diagnostics $(addprefix --extra-arg=,$(ANALYZER_BUDGET))

clean:
	rm -rf build

packages-build packages-test:
	@scripts/install-packages $(@:packages-%=%)

.venv/created:
	scripts/install-packages venv
	touch $@

.venv/has-tools: requirements-dev.txt .venv/created
	$(PIP) install -r $<
	touch $@

build/demo/resnet-50.onnx: examples/fetch_resnet.py | .venv/created
	$(PIP) install -c requirements-dev.txt huggingface_hub onnx safetensors
	$(PYTHON) $< $@

# A cat, photographed by Stefan van der Walt (CC0), comes with scikit-image.
$(PHOTO): | .venv/created
	$(PIP) install --no-deps --upgrade --target build/demo/packages scikit-image==0.26.0
