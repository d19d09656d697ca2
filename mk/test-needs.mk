# What some C tests need beyond the engine and tests/support/.

# The model that the tests of a real engine serve: a stand-in that always says "Hello there".
ENGINE_TEST_MODEL := $(BUILD)/tests/hello.gguf

# The tests' own Python, once `make test` has installed it.
STANDIN_PYTHON = $(or $(wildcard $(VENV)/bin/python),$(PYTHON))

$(ENGINE_TEST_MODEL): $(wildcard tests/models/*.py)
	@mkdir -p $(@D)
	"$(STANDIN_PYTHON)" -m tests.models.standin $@ --say Hel lo " there"

$(foreach flavour,$(BUILD) $(BUILD)/asan $(BUILD)/tsan,\
	$(flavour)/tests/engine_threads_test $(flavour)/tests/queue_threads_test): \
	| $(ENGINE_TEST_MODEL)

# What tests/survey_test.c loads in place of libmoe_cuda.so.
$(BUILD)/tests/mock_backend.so: $(BUILD)/obj/tests/plan/mock_backend.o
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $< -o $@

$(BUILD)/tests/survey_test $(BUILD)/asan/tests/survey_test: \
	| $(ENGINE_TEST_MODEL) $(BUILD)/tests/mock_backend.so

# The archive's tests stand between it and the disk: see tests/archive/folder.h.
$(foreach flavour,$(BUILD) $(BUILD)/asan $(BUILD)/tsan,\
	$(patsubst %.c,$(flavour)/%,$(wildcard tests/archive_*_test.c))): \
	TEST_LDFLAGS = -Wl,--wrap=write,--wrap=fdatasync,--wrap=fstatvfs,--wrap=posix_fadvise \
		-Wl,--wrap=geteuid,--wrap=unlinkat,--wrap=utimensat

# The part of the limits that knows nothing of nginx is tested without it.
$(BUILD)/asan/tests/limits_test: \
	$(patsubst %,$(BUILD)/asan/obj/ngx_moe_module/ngx_http_moe_%.o,bucket ledger ticket)
