# The Makefile's targets for Windows, which build with Clang on Linux and test under Wine.

WINDOWS := .cache/windows
WINDOWS_PACKAGES := clang lld llvm dpkg-dev
WINE_PACKAGES := wine wine64
WINDOWS_PYTHONS := $(WINDOWS)/python-3.11 $(WINDOWS)/python-newest
WINDOWS_PYTHON := scripts/wine.sh $(WINDOWS)/python-3.11/python.exe
WINDOWS_PIP := scripts/windows-pip.sh python-3.11
# Python under Wine cannot start unless its output is a terminal or a pipe.
piped = bash -o pipefail -c '$(1) </dev/null 2>&1 | cat'
windows_pytest = $(call piped,INFERQ_COMMAND=build/windows/inferq.exe $(WINDOWS_PYTHON) -m pytest -q $(1))

SHORT_C_TESTS := test_system test_exit test_isolation test_queue test_cpu_products
SHORT_PYTHON_TESTS := tests/python/api/test_processes.py tests/python/api/test_windows.py

.PHONY: dist-windows test-windows test-windows-short bench-windows
.PHONY: windows-tools windows-build windows-package

dist-windows: windows-build
	rm -f dist/*win_amd64.whl dist/*.zip
	$(WINDOWS_VENV)/pip install -q scikit-build-core wheel
	$(WINDOWS_VENV)/python scripts/pack_windows.py build/windows dist

test-windows: windows-package
	cmake --build build/windows -- --quiet
	$(call check,windows)
	$(call windows_pytest,)
	scripts/windows-pip.sh python-newest --no-deps --no-index --find-links dist inferq
	$(call piped,scripts/wine.sh $(WINDOWS)/python-newest/python.exe examples/onnxruntime_async.py)

test-windows-short: windows-package
	cmake --build build/windows --target $(SHORT_C_TESTS) -- --quiet
	$(call check,windows) --tests-regex '^($(subst $() ,|,$(SHORT_C_TESTS)))$$'
	$(call windows_pytest,$(SHORT_PYTHON_TESTS))

bench-windows: windows-package release-build package
	$(VENV)/pip install -q -r bench/requirements.txt
	$(VENV)/python -m bench.windows

windows-build: $(WINDOWS)/libraries/done $(WINDOWS_PYTHONS:%=%/done) | windows-tools
	$(call configure,windows,--toolchain cmake/windows.cmake -DINFERQ_TESTS=ON $(CMAKE_ARGS) \
	  '-DINFERQ_WINDOWS_PYTHONS=$(subst $() ,;,$(abspath $(WINDOWS_PYTHONS)))')
	cmake --build build/windows --target inferq_cli inferq_onnxruntime extensions -- --quiet

# pip would choose pytest's dependencies for Linux, and leave out colorama.
windows-package: dist-windows $(WINDOWS)/wine/done
	$(WINDOWS_PIP) --find-links dist 'inferq[test]' colorama

windows-tools: tools
	@$(INSTALL) $(WINDOWS_PACKAGES)

$(WINDOWS)/libraries/done: $(WINDOWS)/sysroot/done
$(WINDOWS_PYTHONS:%=%/done): | $(WINDOWS_VENV)/pip

$(WINDOWS)/wine/done:
	@$(INSTALL) $(WINE_PACKAGES)
	scripts/windows-tools.sh wine

$(WINDOWS)/%/done: | windows-tools
	scripts/windows-tools.sh $*
