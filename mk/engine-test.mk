# The model that tests/engine_threads_test.c serves: a stand-in that always says "Hello there".

ENGINE_TEST_MODEL := $(BUILD)/tests/hello.gguf

# The tests' own Python, once `make test` has installed it. Expanded late: mk/deps.mk names it.
STANDIN_PYTHON = $(or $(wildcard $(VENV)/bin/python),$(PYTHON))

$(ENGINE_TEST_MODEL): $(wildcard tests/models/*.py)
	@mkdir -p $(@D)
	"$(STANDIN_PYTHON)" -m tests.models.standin $@ --say Hel lo " there"

$(foreach flavour,$(BUILD) $(BUILD)/asan $(BUILD)/tsan,$(flavour)/tests/engine_threads_test): \
	| $(ENGINE_TEST_MODEL)
