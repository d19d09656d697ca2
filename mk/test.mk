# `make test` and `make test-full`: the cmocka programs under sanitizers, then pytest.

C_TESTS := $(patsubst %.c,$(BUILD)/asan/%,$(wildcard tests/*_test.c)) \
	$(patsubst %.c,$(BUILD)/tsan/%,$(wildcard tests/*_threads_test.c))
PROBES := $(basename $(wildcard tests/probes/*.c))

# Prints where the download is, or nothing after a failure: its tests then skip and say why.
FETCH = $(PYTHON) -m scripts.hub --cache "$(CACHE)"

.PHONY: test test-full test-programs test-full-programs

test-programs: module $(C_TESTS) $(BUILD)/moectl $(BUILD)/asan/moectl \
	$(PROBES:%=$(BUILD)/asan/%) $(PROBES:%=$(BUILD)/%) \
	$(if $(NVCC),$(BUILD)/cuda/75/libmoe_cuda.so emulated emulator-test-programs)
test-full-programs: test-programs $(if $(NVCC),cuda emulated-all)

test: PYTEST_SELECTION = -m "not slow"
test: deps-test
test-full: deps-full
test test-full:
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $@-programs
	@MOE_BUILD="$(BUILD)" \
	MOE_REAL_MODEL="$${MOE_REAL_MODEL-$$($(FETCH) HuggingFaceTB/SmolLM2-135M-Instruct)}" \
	MOE_GPT2_TOKENIZER="$${MOE_GPT2_TOKENIZER-$$($(FETCH) openai-community/gpt2:tokenizer.json)}" \
	"$(VENV)/bin/python" -m scripts.run_tests --jobs $(JOBS) $(C_TESTS) \
		--pytest $(PYTEST_SELECTION) $(PYTEST_ARGS)
