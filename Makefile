# make test       the linters, then the Rust, C and Python tests
# make demo       serves a model from C and from Python, then trains one
# make bench      times remx beside the original, ONNX Runtime and OpenVINO; ROWS="a b" picks rows
# make accuracy   measures how far INT8 is from float32, beside ONNX Runtime, on trained models
# make generated  rewrites the headers in include/
# make install    installs the library, the headers, a pkg-config file and a CMake package
# make wheel      makes a wheel for any Linux with glibc 2.17, in build/wheel or in DIST=folder
# make gpu-bundle packs test-gpu for a machine with no network
# The parts of `make test` are build, lint, test-rust, test-loom, test-c, test-python and test-gpu.
# It leaves out:
# make test-frontends             training on the frontends 1.4.1 to 1.8.0, which are large downloads
# make test-package               the package's tests on another USER_PYTHON=path and NUMPY=version
# make test-toolkits              installs each toolkit as the guide says, and trains with it
# make test-gpu-toolkits          GluonCV's detectors and BERT train on a GPU with nothing staged
# make test-arm                   the aarch64 wheel and tests under qemu, and the kernels in llvm-mca
# make soak MINUTES=30            mixed work on many threads, watched for wrong results and leaks
# make fuzz MINUTES=10            each fuzz target for that long; TARGETS="a b" picks some
# make test-loom PREEMPTIONS=3  more schedules of the engine and the profiler
# make valgrind                   the C tests under Valgrind, leaks included
# make scaling                    how cost grows with ten times the nodes, arrays and events
# make test-cpp UPSTREAM=clone    the header-only C++ package of a clone of MXNet 1.9.1
#
# PROFILE=dev     uses the library that builds faster, and checks for integer overflow
# PYTHON=path     the interpreter that the virtual environment is made from: 3.10 or 3.11
# VENV=path       the virtual environment, made and filled where needed
# MODEL=prefix    the demo's checkpoint, with EPOCH=10, SHAPE=1,3,224,224 and INPUT=name if needed
# MODELS=folder   holds checkpoints of other people, for `make bench` and `make test-arm`
# ARCH=aarch64    the processor that `make wheel` builds for, if it is not this machine's
# PREFIX=path     where to install, below DESTDIR if that is set
# REMX_PREBUILT_LIBRARY=file      uses this libmxnet.so of remx, and builds none

PREFIX ?= /usr/local
PROFILE ?= release
VENV ?= build/venv
ROUNDS ?= 15
CFLAGS ?= -O1 -g
CARGO_TARGET_DIR ?= target

BUILT_DIR := $(abspath $(CARGO_TARGET_DIR))/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
LIBRARY := $(abspath $(or $(REMX_PREBUILT_LIBRARY),$(BUILT_DIR)/libmxnet.so))
LIBRARY_DIR := $(patsubst %/,%,$(dir $(LIBRARY)))
VENV_PYTHON := $(abspath $(VENV))/bin/python
PYTHON_ON_REMX := MXNET_LIBRARY_PATH=$(LIBRARY) $(VENV_PYTHON) -u
# Optimising the crate a second time would take minutes, and the Python tests run the optimised kernels.
# Unoptimised kernels need large stacks.
CARGO_TEST := RUST_MIN_STACK=268435456 cargo test --locked -q --profile $(PROFILE) \
	--config profile.$(PROFILE).package.remx.opt-level=0
STAND_IN := $(abspath build/cuda_stand_in)
BENCHMARKS := bindings/python/benchmarks
PYTEST := $(PYTHON_ON_REMX) -m pytest -q
# The installed wheel's folder, which holds the original's library and headers.
ORIGINAL = $(shell $(VENV_PYTHON) -c 'import importlib.util as u; print(u.find_spec("mxnet").submodule_search_locations[0])')
COMPILE := $(CC) -std=c11 -D_XOPEN_SOURCE=700 -pthread -Wall -Wextra -Werror $(CFLAGS)

# This machine's instruction sets, best first. The library chooses the first by itself.
cpu_has = $(shell grep -qsw $(1) /proc/cpuinfo && echo yes)
ISAS := $(if $(call cpu_has,avx512f),avx512) \
	$(if $(and $(call cpu_has,avx2),$(call cpu_has,fma)),avx2) \
	$(if $(call cpu_has,asimd),neon) portable portable16
KERNEL_TESTS := $(patsubst %,bindings/python/tests/ops/test_%.py, \
	elementwise convolution reduce normalization softmax pooling) \
	$(patsubst %,bindings/python/tests/cpu/test_%.py,shortcuts outliers products convolution_methods \
	low_precision zeros) bindings/python/tests/compiler/test_gates.py

.PHONY: test build venv lint test-rust test-c test-python generated demo bench
.PHONY: install test-frontends test-package test-cpp mpi stand-in test-gpu gpu-bundle soak
.PHONY: test-loom fuzz valgrind scaling wheel test-toolkits test-gpu-toolkits accuracy test-arm
# Each step uses every core already.
.NOTPARALLEL:

test: lint test-rust test-loom test-c test-python test-gpu

build:
	$(if $(REMX_PREBUILT_LIBRARY),,cargo build --locked --profile $(PROFILE))

install: build
	packaging/install.sh "$(LIBRARY)" "$(DESTDIR)$(PREFIX)"

build/wheel_tools/installed: packaging/wheel_requirements.txt
	$(or $(PYTHON),python3) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

wheel: build/wheel_tools/installed
	CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)" packaging/make_wheel.sh $(<D) "$(or $(DIST),build/wheel)" \
		$(or $(ARCH),$(shell uname -m))

venv:
	@PYTHON="$(PYTHON)" bindings/python/make_venv.sh $(VENV)

# With the profile of the build, the two share their build scripts and macros.
lint: venv
	cargo fmt --check --all
	cargo clippy --locked --profile $(PROFILE) --workspace --no-default-features --all-targets -- -D warnings
	$(VENV_PYTHON) -m ruff check bindings
	$(VENV_PYTHON) -m ruff format --check bindings
	$(VENV_PYTHON) -m mypy

test-rust:
	REMX_NUM_THREADS=5 $(CARGO_TEST)
	set -e; for isa in $(ISAS); do \
		echo "REMX_ISA=$$isa"; REMX_ISA=$$isa $(CARGO_TEST) -- cpu:: tensor::; done

test-loom:
	cargo run --locked -q --profile $(PROFILE) -p remx-loom-tests -- $(or $(PREEMPTIONS),2)

# The programs are linked with no search path, so LD_LIBRARY_PATH alone picks the library.
test-c: build venv
	@mkdir -p build/c_tests
	CC="$(CC)" CXX="$(CXX)" c_tests/check_abi.sh $(LIBRARY) $(ORIGINAL)
	$(COMPILE) -I include c_tests/*.c -L $(LIBRARY_DIR) -lmxnet -lm -o build/c_tests/our_headers
	$(COMPILE) -isystem $(ORIGINAL)/include c_tests/*.c -L $(LIBRARY_DIR) -lmxnet -lm \
		-o build/c_tests/original_headers
	cd build/c_tests && LD_LIBRARY_PATH=$(LIBRARY_DIR) ./our_headers
	cd build/c_tests && LD_LIBRARY_PATH=$(LIBRARY_DIR) ./original_headers

mpi:
	@bindings/python/install_mpi.sh

test-python: build venv mpi
	REMX_ISA=$(firstword $(ISAS)) $(PYTEST) -n 2 --dist loadfile
	set -e; for isa in $(filter-out $(firstword $(ISAS)),$(ISAS)); do \
		echo "REMX_ISA=$$isa"; REMX_ISA=$$isa $(PYTEST) -n 2 $(KERNEL_TESTS); done

stand-in: venv
	$(MAKE) -s -j2 -C c_tests/cuda_stand_in OUT=$(STAND_IN) \
		NVRTC=$(dir $(ORIGINAL))nvidia/cu13/lib/libnvrtc.so.13 test

test-gpu: build stand-in
	$(PYTHON_ON_REMX) bindings/python/tests/gpu/run.py $(STAND_IN) build/remx-gpu-report.txt

# What is staged does not depend on the values, so the stand-in runs no kernel. With no pool, each
# check of indices then reads fresh memory, which counts as a yes.
test-gpu-toolkits: build stand-in build/bench/installed
	MXNET_LIBRARY_PATH=$(LIBRARY) LD_LIBRARY_PATH=$(STAND_IN) CUDA_STAND_IN_SKIP_KERNELS=1 REMX_GPU_POOL_MB=0 \
		REMX_CUDA_PATH=$(STAND_IN)/libraries:$(dir $(ORIGINAL))nvidia/cu13/lib \
		build/bench/bin/python bindings/python/tests/gpu/toolkit_steps.py

gpu-bundle: build stand-in
	bindings/python/tests/gpu/bundle.sh $(VENV_PYTHON) $(LIBRARY) $(STAND_IN) build/remx-gpu-suite.tar.xz

test-arm: build venv build/wheel_tools/installed
	c_tests/arm/install.sh build/arm
	MXNET_LIBRARY_PATH=$(LIBRARY) c_tests/arm/run.sh build/arm build/wheel_tools $(VENV_PYTHON) $(MODELS)

soak: build venv
	$(PYTHON_ON_REMX) bindings/python/tests/soak.py $(or $(MINUTES),30)

build/tools/bin/cargo-fuzz:
	cargo install --locked --debug --root build/tools cargo-fuzz@0.13.2

# The dev profile also checks for integer overflow. Stable Rust has no sanitizer to add.
fuzz: build venv build/tools/bin/cargo-fuzz
	$(PYTHON_ON_REMX) bindings/python/tests/fuzz_seeds.py build/fuzz
	set -e; for target in $(or $(TARGETS),$(basename $(notdir $(wildcard fuzz/targets/*.rs)))); do \
		MXNET_ENGINE_TYPE=NaiveEngine REMX_NUM_THREADS=1 build/tools/bin/cargo-fuzz run \
		--dev --sanitizer none $$target build/fuzz/$$target -- -dict=build/fuzz/$$target.words \
		-max_total_time=$$((60 * $(or $(MINUTES),10))) -timeout=10 -artifact_prefix=build/fuzz/; done

# With no pool, a freed array goes back to the allocator, where Valgrind watches it.
valgrind: build
	@mkdir -p build/c_tests
	$(COMPILE) -DTIME_LIMIT_SECONDS=3600 -I include c_tests/*.c -L $(LIBRARY_DIR) -lmxnet -lm \
		-o build/c_tests/unhurried
	cd build/c_tests && LD_LIBRARY_PATH=$(LIBRARY_DIR) REMX_POOL_MB=0 valgrind -q --fair-sched=yes \
		--error-exitcode=1 --leak-check=full --show-leak-kinds=definite,indirect \
		--errors-for-leak-kinds=definite,indirect ./unhurried $(ONLY)

scaling: build venv
	@$(PYTHON_ON_REMX) $(BENCHMARKS)/scaling.py

test-frontends: build venv
	$(PYTEST) -m large_download bindings/python/tests/c_api/test_old_frontends.py

test-toolkits: build venv
	USER_PYTHON="$(USER_PYTHON)" USER_NUMPY="$(NUMPY)" $(PYTEST) -m large_download \
		bindings/python/tests/package/test_toolkits.py

test-package: build venv
	USER_PYTHON="$(USER_PYTHON)" USER_NUMPY="$(NUMPY)" $(PYTEST) bindings/python/tests/package

test-cpp: build venv
	PYTHON=$(VENV_PYTHON) CXX="$(CXX)" c_tests/mxnet_cpp/run.sh "$(UPSTREAM)" "$(LIBRARY)" \
		"$(ORIGINAL)" build/mxnet_cpp

generated:
	REMX_UPDATE_GENERATED=1 $(CARGO_TEST) project_tests::generated

demo: build venv
	@mkdir -p build/demo
	$(COMPILE) -I include c_tests/examples/serve.c -L $(LIBRARY_DIR) -lmxnet -o build/demo/serve
	@$(PYTHON_ON_REMX) bindings/python/demo/compare.py \
		--server build/demo/serve --folder build/demo \
		$(if $(MODEL),--model="$(MODEL)") $(if $(EPOCH),--epoch="$(EPOCH)") \
		$(if $(SHAPE),--shape="$(SHAPE)") $(if $(INPUT),--input="$(INPUT)")
	@echo
	@$(PYTHON_ON_REMX) bindings/python/demo/train.py

# The peers need a newer NumPy than the frontend, and so an environment of their own.
# OpenVINO would report its use over the network if its telemetry package stayed.
build/peers/installed: $(BENCHMARKS)/peer_requirements.txt | venv
	$(VENV_PYTHON) -m venv build/peers
	build/peers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	build/peers/bin/pip uninstall --quiet --yes openvino-telemetry
	touch $@

# The toolkits that define the networks would crowd the tests' environment.
build/bench/installed: $(BENCHMARKS)/requirements.txt | venv
	$(VENV_PYTHON) -m venv build/bench
	build/bench/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

bench: build venv mpi build/bench/installed build/peers/installed
	$(COMPILE) -I include c_tests/benchmarks/calls.c -L $(LIBRARY_DIR) -lmxnet -o build/calls
	@build/bench/bin/python $(BENCHMARKS)/race.py $(ROWS) --library $(LIBRARY) --calls build/calls \
		--saved build/networks --peer-python build/peers/bin/python --rounds $(ROUNDS) \
		--chart build/speed.svg
	@$(if $(ROWS),,echo; $(VENV_PYTHON) $(BENCHMARKS)/operators.py --library $(LIBRARY))
	@$(if $(ROWS),,echo; $(VENV_PYTHON) $(BENCHMARKS)/data.py --library $(LIBRARY))
	@$(if $(ROWS),,echo; $(PYTHON_ON_REMX) $(BENCHMARKS)/distributed.py --library $(LIBRARY))

accuracy: build build/bench/installed build/peers/installed
	@PYTHONPATH=bindings/python REMX_LIBRARY=$(LIBRARY) build/bench/bin/python -m remx run \
		$(BENCHMARKS)/int8_accuracy.py --peer-python build/peers/bin/python --folder build/accuracy
