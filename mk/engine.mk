# The engine as a static library, moectl, and the C test programs, in three flavours:
# $(BUILD)/ is the product, $(BUILD)/asan/ adds ASan and UBSan, $(BUILD)/tsan/ adds TSan.

PACKAGES := jansson libpcre2-8 libutf8proc hwloc libcrypto
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla

# Expanded late: the packages may be installed by an earlier target of the same run.
MOE_CPPFLAGS = -std=c11 -D_GNU_SOURCE -I. $(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
MOE_CFLAGS = $(WARNINGS) -pthread -fPIC -fvisibility=hidden
MOE_LIBS = $(shell pkg-config --libs $(PACKAGES)) -lm -pthread

FLAGS_asan := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
FLAGS_tsan := -O1 -fsanitize=thread

# Only these folders are compiled for more than the baseline; the engine picks one at run time.
ISA_avx2 := -mavx2 -mfma -mf16c -ffp-contract=fast
ISA_avx512 := $(ISA_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
isa_flags = $(ISA_$(notdir $(patsubst %/,%,$(dir $(1)))))

ENGINE_SOURCES := $(sort $(shell find engine kernels -name '*.c'))
ifeq ($(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),)
ENGINE_SOURCES := $(filter-out kernels/cpu/avx%,$(ENGINE_SOURCES))
endif
MOECTL_SOURCES := $(wildcard tools/moectl/*.c)

# tests/NAME_test.c is a cmocka program and tests/probes/NAME.c a program that Python tests drive.
# Both may use tests/support/.
SUPPORT_SOURCES := $(wildcard tests/support/*.c)

define flavour
$(1)/obj/%.o: %.c
	@mkdir -p $$(@D)
	$$(CC) $$(MOE_CPPFLAGS) $$(CPPFLAGS) $$(MOE_CFLAGS) $$(CFLAGS) $(2) $$(call isa_flags,$$<) \
		-MMD -MP -c $$< -o $$@

$(1)/libmoe.a: $(ENGINE_SOURCES:%.c=$(1)/obj/%.o)
$(1)/libsupport.a: $(SUPPORT_SOURCES:%.c=$(1)/obj/%.o)
$(1)/libmoe.a $(1)/libsupport.a:
	@rm -f $$@
	@$$(AR) qcs $$@ $$^

$(1)/moectl: $(MOECTL_SOURCES:%.c=$(1)/obj/%.o) $(1)/libmoe.a
	$$(CC) $(2) $$(LDFLAGS) $$^ $$(MOE_LIBS) -o $$@

$(1)/tests/%: $(1)/obj/tests/%.o $(1)/libsupport.a $(1)/libmoe.a
	@mkdir -p $$(@D)
	$$(CC) $(2) $$(LDFLAGS) $$(TEST_LDFLAGS) $$^ $$(MOE_LIBS) -lcmocka -o $$@
endef

$(eval $(call flavour,$(BUILD),))
$(eval $(call flavour,$(BUILD)/asan,$(FLAGS_asan)))
$(eval $(call flavour,$(BUILD)/tsan,$(FLAGS_tsan)))

all: $(BUILD)/moectl

-include $(shell find $(BUILD)/obj $(BUILD)/asan/obj $(BUILD)/tsan/obj -name '*.d' 2>/dev/null)
