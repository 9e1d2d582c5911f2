INTEGRATION_VENV := .venv-integration
PYTEST = MEMPLAN_BUILD_DIR=$(CURDIR)/$(RELEASE) OMP_NUM_THREADS=1 $(1)/bin/python -m pytest -q \
  -n $(JOBS) --dist loadfile --durations 10
CTEST = $(BIN)/ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir

.PHONY: test test-cpp test-python test-install test-integrations

test: test-cpp test-python test-install

test-cpp: build
	$(BIN)/cmake --build $(RELEASE) -j $(JOBS) --target memplan_tests
	$(CTEST) $(RELEASE)

test-python: build $(VENV)/test.stamp
	$(call PYTEST,$(VENV)) tests/python

# Builds the example against an installed copy, as another project would.
test-install: build
	rm -rf build/prefix build/example
	$(BIN)/cmake --install $(RELEASE) --prefix $(CURDIR)/build/prefix --component native >/dev/null
	$(BIN)/cmake -S examples/cmake -B build/example -DCMAKE_PREFIX_PATH=$(CURDIR)/build/prefix
	$(BIN)/cmake --build build/example -j $(JOBS)
	build/example/plan_buffers
	build/example/plan_file examples/mobilenet_v2.csv build/example/plan.json
	build/prefix/bin/memplan verify examples/mobilenet_v2.csv build/example/plan.json

$(INTEGRATION_VENV)/requirements.installed: $(wildcard requirements/*.txt) | $(STAMPS)/system
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install $(PIP_FLAGS) --no-compile -r requirements/integration.txt
	@touch $@

$(INTEGRATION_VENV)/memplan.installed: $(STAMPS)/wheel $(INTEGRATION_VENV)/requirements.installed
	$(install_wheel)

test-integrations: $(INTEGRATION_VENV)/memplan.installed
	@command -v chromium >/dev/null || scripts/install-system-packages chromium
	$(call PYTEST,$(INTEGRATION_VENV)) tests/integration
