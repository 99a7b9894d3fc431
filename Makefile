# Every target installs what it lacks: Debian packages, and Python packages in .venv.
#
#   run          build the inferq command and classify the demo's digits
#   build        the command and the libraries, in build/release
#   install      those, the header, a CMake package and a pkg-config file, under PREFIX
#   dist         the sdist, and a manylinux wheel built from it with the CUDA module, in dist
#   dist-windows  wheels for Windows and a zip of the C library, in dist; needs micromamba
#   test         the C and Python tests, reusing what `run` has built
#   test-differential  random graphs against ONNX Runtime, and PyTorch modules against OpenVINO
#   test-differential-long  the same with INFERQ_TRIALS times as many
#   test-install the wheel, the sdist and the C libraries, in clean places outside the checkout
#   test-manual  the examples, and the samples of the README and docs/, on the wheel
#   sanitize     the C tests under ASan and UBSan, and under TSan
#   test-clang   the C tests, built with Clang
#   test-arm     the C tests, built for AArch64 and run under qemu-user
#   test-windows the C and Python tests, built for Windows and run under Wine
#   test-windows-short  those of them that touch the system most
#   test-avx512  the CPU device's tests with AVX-512 emulated, for a machine that lacks it
#   test-relink  ONNX Runtime programs in C and C++, on its library and on ours; needs micromamba
#   test-real    real packages and exported models, on ONNX Runtime and on inferq; downloads them
#   test-libraries  libraries that use the peers, unedited, on them and on inferq; downloads models
#   test-providers  real models on the onnxruntime and onnxruntime-openvino wheels; downloads them
#   test-ray     Ray Data and Serve on a local cluster of two nodes, one of which is lost
#   test-kills   stops or kills each of two helpers 200 times under load
#   cuda         the CUDA module, in build/cuda; like dist it needs no GPU, but nvcc or micromamba
#   test-cuda    on a GPU: the trials, also under compute-sanitizer, the faults, and real models
#   test-cuda-models  every model of bench/ on the CUDA stand-in, against the CPU; downloads them
#   lint         formatting, static analysis, types and the direction of includes
#   format       reformat the C and the Python
#   bench        the kernels under both compilers, then whole models against the peers
#   bench-breadth  every operator family and every interface against ONNX Runtime
#   bench-libraries  those libraries from end to end, on their peers and on inferq
#   bench-decoding  language and speech decoders against OpenVINO, ONNX Runtime and its genai
#   bench-windows  under Wine: against ONNX Runtime's wheel, and against the Linux build
#   bench-devices  lanes and isolation, then the OpenVINO provider against run_async
#   bench-cuda   on a GPU: against PyTorch with CUDA graphs, then 100,000 requests in a row
#   stress       the randomized, overload and exit tests at full size, and those that assert times
#   fuzz         each fuzz target for FUZZ_SECONDS, under ASan and UBSan
#   soak         SOAK_MINUTES of mixed requests; fails if latency or memory drifts

FUZZ_SECONDS ?= 900
SOAK_MINUTES ?= 70
INFERQ_TRIALS ?= 30
PREFIX ?= /usr/local
PYTHON ?= python3
# Whether warnings are errors in build/release and the packages. CI turns it on. It is off for
# users, whom a newer compiler's warning must not stop.
WERROR ?= OFF
VENV := .venv/bin
JOBS ?= $(shell nproc)
INSTALL := scripts/install-packages.sh
ONNXRUNTIME := .cache/onnxruntime
CUDA_TOOLKIT := $(if $(shell command -v nvcc),,.cache/cuda/bin/nvcc)
# Its wheel and onnxruntime's overwrite each other, so it has an environment of its own.
OPENVINO_VENV := .venv-openvino/bin
# PyTorch stays out of .venv, which other checks are using while it is installed.
DIFFERENTIAL_VENV := .venv-differential/bin
# The libraries hold some of their dependencies back.
LIBRARIES_VENV := .venv-libraries/bin
# For making the wheel, and for trying it as a user would.
WHEEL_VENV := .venv-wheel/bin
# For fetching and packing wheels for Windows.
WINDOWS_VENV := .venv-windows/bin
C_SOURCES = $(shell find $(wildcard bench cli compat examples fuzz include python src tests) \
  -name '*.[ch]' -o -name '*.cu' -o -name '*.cpp' -o -name '*.def')

BUILD_PACKAGES := gcc libc6-dev ccache cmake ninja-build libexpat1-dev libpcre2-dev
TEST_PACKAGES := libcmocka-dev g++ git pkg-config
PYTHON_PACKAGES := python3-dev python3-venv
CLANG_PACKAGES := clang clang-format clang-tidy
ARM_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user libcmocka-dev:arm64 \
  libexpat1-dev:arm64 libpcre2-dev:arm64

# With one compiler name, the same flags and the same relative paths, ccache gives every build of
# the Python package the objects of the release build, the CUDA module's among them.
export CC
export CCACHE_BASEDIR = $(CURDIR)
export SKBUILD_BUILD_DIR = build/$@
override export CMAKE_ARGS += -DINFERQ_WERROR=$(WERROR)
export CMAKE_C_COMPILER_LAUNCHER = $(shell command -v ccache)
export CMAKE_CUDA_COMPILER_LAUNCHER = $(CMAKE_C_COMPILER_LAUNCHER)
export CMAKE_BUILD_PARALLEL_LEVEL = $(JOBS)

# Each takes the name of a folder in build/, and the first two take CMake's options. `compile` is for
# the contributors' checks, in which warnings are always errors.
configure = cmake -S . -B build/$(1) -G Ninja --log-level=WARNING $(2)
compile = $(call configure,$(1),-DINFERQ_TESTS=ON $(CMAKE_ARGS) -DINFERQ_WERROR=ON $(NO_CUDA) $(2)) \
  && cmake --build build/$(1) -- --quiet
check = ctest --test-dir build/$(1) --output-on-failure --timeout 600 --parallel $(JOBS)
# Under the sanitizers and qemu, SLOW_TRIALS stands in for INFERQ_TRIALS if it is set.
slow_check = $(SLOW_TRIALS:%=INFERQ_TRIALS=%) $(check)

CLANG := -DCMAKE_C_COMPILER=clang
CUDA := -DINFERQ_CUDA=ON $(if $(CUDA_TOOLKIT),-DCMAKE_PREFIX_PATH=$(CURDIR)/.cache/cuda)
NO_CUDA := -DINFERQ_CUDA=OFF
WITHOUT_CUDA := CMAKE_ARGS="$$CMAKE_ARGS $(NO_CUDA)"
# The driver and inferq[cuda] supply these.
NVIDIA_LIBRARIES := libcuda.so.1 libcublasLt.so.13 libcudnn.so.9
ON_GPU := INFERQ_TEST_GPU=$(CURDIR)/build/cuda/libinferq-cuda.so
WITH_GPU := INFERQ_CUDA_LIBRARY=$(CURDIR)/build/cuda/libinferq-cuda.so
SANITIZER := compute-sanitizer --error-exitcode 1
ASAN := -DINFERQ_SANITIZE=address,undefined

# One target alone writes each folder of build/, so that `make --jobs` can run several checks.
.PHONY: run build test sanitize test-clang test-arm test-relink lint format bench clean
.PHONY: test-real test-avx512 test-c test-python test-asan test-tsan lint-c lint-python
.PHONY: release-build asan-build clang-build package tools test-tools clang-tools
.PHONY: test-providers test-ray test-kills bench-devices openvino-package
.PHONY: cuda test-cuda test-cuda-models bench-cuda install dist test-install test-manual
.PHONY: test-differential test-differential-long differential-package
.PHONY: test-libraries bench-libraries libraries-package
.PHONY: stress fuzz fuzz-build soak all-tools debian-tools

run: build
	build/release/inferq demo

build: tools
	$(call configure,release,$(CMAKE_ARGS))
	cmake --build build/release --target inferq_cli inferq_shared inferq_archive inferq_onnxruntime

install: build
	cmake --install build/release --prefix $(PREFIX) --strip

# auditwheel copies nothing in. It checks what the wheel needs, and tags it with the oldest glibc.
dist: release-build $(WHEEL_VENV)/pip $(CUDA_TOOLKIT)
	rm -rf dist/*linux*.whl dist/*.tar.gz build/dist
	$(WHEEL_VENV)/pip install -q auditwheel build patchelf pytest
	CMAKE_ARGS="$(CUDA) -DINFERQ_CUDA_RPATH= $$CMAKE_ARGS" CCACHE_BASEDIR=$${TMPDIR:-/tmp} \
	  $(WHEEL_VENV)/python -m build --quiet --outdir build/dist
	PATH=$(CURDIR)/$(WHEEL_VENV):$$PATH auditwheel repair --wheel-dir dist \
	  $(NVIDIA_LIBRARIES:%=--exclude %) build/dist/*.whl
	cp build/dist/*.tar.gz dist

test: test-c test-python

include scripts/windows.mk

test-c: release-build
	$(call check,release)

test-python: release-build package
	INFERQ_COMMAND=$(CURDIR)/build/release/inferq $(VENV)/python -m pytest -q

test-differential: differential-package
	$(DIFFERENTIAL_VENV)/python -m pytest -q tests/differential

test-differential-long: differential-package
	INFERQ_TRIALS=$(INFERQ_TRIALS) $(DIFFERENTIAL_VENV)/python -m pytest -q tests/differential

test-install: dist
	$(WHEEL_VENV)/python -m pytest -q tests/install

test-manual: dist $(ONNXRUNTIME)/lib/libonnxruntime.so
	$(WHEEL_VENV)/pip install -q --no-compile -r tests/manual/requirements.txt dist/*linux*.whl
	$(WHEEL_VENV)/pip install -q --no-deps --force-reinstall dist/*linux*.whl
	$(WHEEL_VENV)/python -m pytest -q tests/manual

sanitize: test-asan test-tsan

test-asan: asan-build
	$(call slow_check,asan)

test-tsan: test-tools
	$(call compile,tsan,-DINFERQ_SANITIZE=thread)
	$(call slow_check,tsan)

test-clang: clang-build
	$(call check,clang)

test-arm: tools
	@$(INSTALL) $(ARM_PACKAGES)
	$(call compile,arm,-DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake)
	$(call slow_check,arm)

test-avx512: test-tools
	@$(INSTALL) libsimde-dev
	$(call compile,emulated,-DINFERQ_EMULATE_AVX512=ON)
	$(call check,emulated) --tests-regex test_cpu_

test-relink: release-build asan-build $(ONNXRUNTIME)/lib/libonnxruntime.so
	tests/relink/run.sh $(ONNXRUNTIME) build/release build/asan

cuda: tools $(CUDA_TOOLKIT)
	$(call configure,cuda,$(CUDA) $(CMAKE_ARGS))
	cmake --build build/cuda --target inferq_cuda -- --quiet

# test_cuda_requests makes faults on purpose, so the sanitizer leaves it out. Of our kernels, only
# those for rows share memory.
test-cuda: cuda package libraries-package
	$(ON_GPU) $(call check,release) --tests-regex 'test_(cpu|cuda)_'
	for name in cuda_graphs cuda_operators cpu_graphs cpu_images cpu_products; do \
	  $(ON_GPU) $(SANITIZER) build/release/tests/c/test_$$name || exit; done
	$(ON_GPU) $(SANITIZER) --tool racecheck build/release/tests/c/test_cuda_graphs 'long_rows*'
	$(ON_GPU) $(VENV)/python -m pytest -q tests/python/ops/test_conformance.py -k cuda
	$(ON_GPU) $(VENV)/python -m pytest -q tests/python/devices/test_cuda_quantized.py
	$(ON_GPU) $(VENV)/python -m pytest -q tests/python/devices/test_cuda_split.py
	$(VENV)/pip install -q -r bench/requirements.txt onnxruntime-genai
	$(WITH_GPU) $(VENV)/python -m pytest -q tests/cuda
	$(WITH_GPU) $(SANITIZER) $(VENV)/python -m pytest -q tests/cuda -k 'not every_model'

test-cuda-models: package libraries-package
	$(VENV)/pip install -q -r bench/requirements.txt onnxruntime-genai
	INFERQ_CUDA_LIBRARY=$(CURDIR)/build/release/tests/c/libhost_gpu.so \
	  $(VENV)/python -m pytest -q tests/cuda/test_every_model.py

lint: lint-python lint-c

lint-python: package
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy
	$(VENV)/python scripts/check_includes.py

# build/lint is only configured, for the list of compiler commands.
lint-c: clang-tools package $(CUDA_TOOLKIT)
	@clang-format --dry-run --Werror $(C_SOURCES)
	$(call configure,lint,$(CLANG) $(CUDA) -DINFERQ_TESTS=ON -DINFERQ_PYTHON=ON \
	  -DPython_EXECUTABLE=$(CURDIR)/$(VENV)/python)
	run-clang-tidy -p build/lint -j $(JOBS) -quiet '\.c(pp)?$$' >build/lint/report 2>&1 || \
	  { grep -v -e '^clang-tidy' -e 'generated\.$$' build/lint/report; false; }

format: $(VENV)/pip
	@$(INSTALL) clang-format
	$(VENV)/pip install -q ruff
	@clang-format -i $(C_SOURCES)
	$(VENV)/ruff format .

bench: release-build clang-build package
	$(VENV)/pip install -q -r bench/requirements.txt
	build/release/bench_kernels
	build/clang/bench_kernels
	$(VENV)/python -m bench

.PHONY: bench-breadth
bench-breadth: release-build package
	$(VENV)/python -m bench.breadth --threads 1
	$(VENV)/python -m bench.breadth

test-real: package
	$(VENV)/pip install -q -r tests/real/requirements.txt
	$(VENV)/python -m pytest -q tests/real

test-libraries: libraries-package
	$(LIBRARIES_VENV)/python -m pytest -q tests/libraries

bench-libraries: libraries-package
	$(LIBRARIES_VENV)/python -m tests.libraries.speed

.PHONY: bench-decoding
bench-decoding: release-build package libraries-package
	$(VENV)/pip install -q -r bench/requirements.txt onnxruntime-genai tokenizers
	$(VENV)/python -m bench.decoding --libraries-python $(LIBRARIES_VENV)/python

# A Serve replica listens on every interface, so the cluster gets a network with only loopback.
test-ray: package
	@$(INSTALL) iproute2
	$(VENV)/pip install -q --no-compile '.[ray]'
	unshare --net --map-root-user sh -c 'ip link set lo up && $(VENV)/python -m pytest -q tests/ray'

test-providers: package openvino-package
	$(VENV)/pip install -q -r bench/requirements.txt
	$(VENV)/python -m pytest -q tests/providers
	$(OPENVINO_VENV)/python -m pytest -q tests/providers

test-kills: release-build
	INFERQ_STRESS=1 build/release/tests/c/test_isolation

bench-devices: package openvino-package
	$(VENV)/pip install -q -r bench/requirements.txt
	$(VENV)/python -m bench.models mobilenet-small.onnx
	build/release/bench_devices
	$(VENV)/python -m bench.batching
	$(OPENVINO_VENV)/python -m bench.providers --seconds 2 --rounds 5

bench-cuda: cuda package
	$(VENV)/pip install -q -r bench/requirements.txt
	$(WITH_GPU) $(VENV)/python -m bench.cuda
	$(WITH_GPU) $(VENV)/python -m bench.cuda.batching
	$(WITH_GPU) $(VENV)/python -m bench.cuda.soak

stress: release-build asan-build package build/corpus
	$(call compile,tsan,-DINFERQ_SANITIZE=thread)
	INFERQ_STRESS=1 build/tsan/tests/c/test_stress
	INFERQ_STRESS=1 build/release/tests/c/test_exit
	INFERQ_STRESS=1 build/asan/tests/c/test_allocation
	build/release/tests/c/test_allocation build/corpus/onnx/* >build/corpus/allocation.log
	INFERQ_STRESS=1 $(VENV)/python -m pytest -q -s tests/python/runtime/test_stress.py

fuzz: fuzz-onnx fuzz-ir fuzz-npy fuzz-run

# What a fuzzer adds to the seeds is kept for its next run, and what it finds lands beside it.
fuzz-%: fuzz-build build/corpus
	mkdir -p build/fuzz/$*
	build/fuzz/fuzz/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=10 \
	  -artifact_prefix=build/fuzz/ build/fuzz/$* build/corpus/$*

fuzz-build: clang-tools
	@$(INSTALL) libclang-rt-dev llvm
	$(call configure,fuzz,$(CLANG) $(ASAN) $(NO_CUDA) -DINFERQ_FUZZ=ON)
	cmake --build build/fuzz --target fuzz_onnx fuzz_ir fuzz_npy fuzz_run

build/corpus: | package
	$(VENV)/python fuzz/seeds.py $@

soak: release-build
	build/release/tests/c/soak $(SOAK_MINUTES) build/soak.svg

clean:
	rm -rf build dist .venv .venv-* $(ONNXRUNTIME) .cache/cuda .cache/windows

# The compiler's flags must be those of `build`, or everything is compiled again.
release-build: test-tools
	$(call configure,release,-DINFERQ_TESTS=ON $(CMAKE_ARGS))
	cmake --build build/release

asan-build: test-tools
	$(call compile,asan,$(ASAN))

clang-build: clang-tools
	$(call compile,clang,$(CLANG))

package: release-build $(VENV)/pip
	$(VENV)/pip install --no-compile '.[test]'

differential-package: release-build $(DIFFERENTIAL_VENV)/pip
	$(WITHOUT_CUDA) $(DIFFERENTIAL_VENV)/pip install -q --no-compile '.[test]' \
	  -r tests/differential/requirements.txt

libraries-package: release-build $(LIBRARIES_VENV)/pip
	@$(INSTALL) libgl1 libglib2.0-0
	$(WITHOUT_CUDA) $(LIBRARIES_VENV)/pip install -q . -r tests/libraries/requirements.txt

openvino-package: release-build $(VENV)/pip
	$(PYTHON) -m venv .venv-openvino
	$(WITHOUT_CUDA) $(OPENVINO_VENV)/pip install -q --no-compile . onnxruntime-openvino pytest

tools:
	@$(INSTALL) $(BUILD_PACKAGES)

test-tools:
	@$(INSTALL) $(BUILD_PACKAGES) $(TEST_PACKAGES)

clang-tools: test-tools
	@$(INSTALL) $(CLANG_PACKAGES)

all-tools: $(ONNXRUNTIME)/lib/libonnxruntime.so $(CUDA_TOOLKIT) debian-tools

debian-tools:
	@$(INSTALL) $(BUILD_PACKAGES) $(TEST_PACKAGES) $(PYTHON_PACKAGES) $(CLANG_PACKAGES) \
	  $(ARM_PACKAGES) $(WINDOWS_PACKAGES) $(WINE_PACKAGES)

$(VENV)/pip $(WHEEL_VENV)/pip $(DIFFERENTIAL_VENV)/pip $(LIBRARIES_VENV)/pip \
  $(WINDOWS_VENV)/pip: %/bin/pip:
	@$(INSTALL) $(PYTHON_PACKAGES)
	$(PYTHON) -m venv $*

# The version whose table include/inferq_ort_entries.def lists.
$(ONNXRUNTIME)/lib/libonnxruntime.so:
	micromamba create -q -y -p $(CURDIR)/$(ONNXRUNTIME) -c conda-forge 'onnxruntime-cpp=1.24.2=*cpu'

.cache/cuda/bin/nvcc:
	micromamba create -q -y -p $(CURDIR)/.cache/cuda -c conda-forge cuda-version=13.0 \
	  cuda-nvcc-tools cuda-nvcc-impl cuda-driver-dev libcublas-dev libcudnn-dev
