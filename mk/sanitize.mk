SANITIZE ?= address,undefined
comma := ,
SANITIZED := build/$(subst $(comma),-,$(SANITIZE))

.PHONY: test-sanitizers

# `make test-sanitizers SANITIZE=thread` checks the threaded search.
test-sanitizers: $(VENV)/build.stamp
	PATH="$(BIN):$$PATH" cmake -S . -B $(SANITIZED) -G Ninja $(QUICK_FLAGS) \
	  -DMEMPLAN_SANITIZE=$(SANITIZE) -DMEMPLAN_BUILD_COMMAND=OFF
	$(BIN)/cmake --build $(SANITIZED) -j $(JOBS) --target memplan_tests
	$(CTEST) $(SANITIZED)
