# `make fuzz`: each parser under libFuzzer, ASan and UBSan. `make test` builds the same targets
# with the usual compiler, and with tests/fuzz/mutate.c in libFuzzer's place.

FUZZ_TARGETS := gguf safetensors jinja tokenizer request reply schema keys entry image tower
FUZZ ?= $(FUZZ_TARGETS)
FUZZ_SECONDS ?= 600
FUZZ_CC ?= clang
FUZZ_DIR := $(BUILD)/fuzz

$(eval $(call flavour,$(FUZZ_DIR),$(FLAGS_asan) $$(FUZZ_FLAGS)))
$(FUZZ_DIR)/%: override CC = $(FUZZ_CC)
$(FUZZ_DIR)/obj/engine/%: FUZZ_FLAGS = -fsanitize=fuzzer-no-link
# No parser calls these, and clang takes many minutes to put sanitizers into them.
$(FUZZ_DIR)/obj/kernels/cpu/%: FUZZ_FLAGS = -O0 -fno-sanitize=all

FUZZERS := $(FUZZ_TARGETS:%=$(FUZZ_DIR)/tests/fuzz/%)
FUZZ_REPLAYERS := $(FUZZ_TARGETS:%=$(BUILD)/asan/tests/fuzz/%)
fuzz_programs = $(foreach dir,$(FUZZ_DIR) $(BUILD)/asan,$(addprefix $(dir)/tests/fuzz/,$(1)))

$(FUZZERS): $(FUZZ_DIR)/obj/tests/fuzz/fuzz.o
$(FUZZ_REPLAYERS): $(addprefix $(BUILD)/asan/obj/tests/fuzz/,fuzz.o mutate.o)
$(filter %/gguf %/safetensors,$(FUZZERS)): $(FUZZ_DIR)/obj/tests/fuzz/model_files.o
$(filter %/gguf %/safetensors,$(FUZZ_REPLAYERS)): $(BUILD)/asan/obj/tests/fuzz/model_files.o
$(call fuzz_programs,gguf safetensors): FUZZ_WRAPS = -Wl,--wrap=mmap,--wrap=munmap
$(call fuzz_programs,jinja): FUZZ_WRAPS = -Wl,--wrap=jj_protect

$(FUZZERS): FUZZ_MAIN = -fsanitize=fuzzer
$(FUZZERS): $(FUZZ_DIR)/libsupport.a $(FUZZ_DIR)/libmoe.a
$(FUZZ_REPLAYERS): $(BUILD)/asan/libsupport.a $(BUILD)/asan/libmoe.a
$(FUZZERS): $(FUZZ_DIR)/%: $(FUZZ_DIR)/obj/%.o
$(FUZZ_REPLAYERS): $(BUILD)/asan/%: $(BUILD)/asan/obj/%.o
$(FUZZERS) $(FUZZ_REPLAYERS):
	@mkdir -p $(@D)
	$(CC) $(FLAGS_asan) $(FUZZ_MAIN) $(FUZZ_WRAPS) $(LDFLAGS) $(filter %.o,$^) $(filter %.a,$^) \
		$(MOE_LIBS) -lcmocka -o $@

test-programs: $(FUZZ_REPLAYERS)

.PHONY: fuzz $(FUZZ_TARGETS:%=fuzz-%)

fuzz: deps-fuzz
	@$(MAKE) $(SUBMAKE_FLAGS) --silent --keep-going $(FUZZ:%=fuzz-%)

# The corpus stays, so that the next run goes on from it.
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: $(FUZZ_DIR)/tests/fuzz/%
	@"$(VENV)/bin/python" -m tests.fuzz.seeds $* $(FUZZ_DIR)/$*
	@echo "$*: fuzzing for $(FUZZ_SECONDS) s, with its log in $(FUZZ_DIR)/$*/log"
	@UBSAN_OPTIONS=print_stacktrace=1 $< $(FUZZ_DIR)/$*/corpus -dict=$(FUZZ_DIR)/$*/dictionary \
		-artifact_prefix=$(FUZZ_DIR)/$*/ -max_total_time=$(FUZZ_SECONDS) -timeout=20 \
		2>$(FUZZ_DIR)/$*/log || { grep -v '^#[0-9]' $(FUZZ_DIR)/$*/log | tail -n 60; exit 1; }
	@awk '/DONE/ { print "$*: " substr($$1, 2) " inputs, " $$4 " edges, no fault" }' \
		$(FUZZ_DIR)/$*/log

-include $(shell find $(FUZZ_DIR)/obj -name '*.d' 2>/dev/null)
