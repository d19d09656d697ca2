# The engine as a static library, moectl, and the C test programs, in three flavours:
# $(BUILD)/ is the product, $(BUILD)/asan/ adds ASan and UBSan, $(BUILD)/tsan/ adds TSan.

PACKAGES := jansson libpcre2-8 libutf8proc hwloc libcrypto libjpeg libpng libwebp libwebpdemux

# Another compiler's new warnings must not stop a user's build.
ifeq ($(origin WERROR),undefined)
WERROR := $(if $(findstring Debian 12.,$(shell $(CC) --version 2>/dev/null)),-Werror)
endif
WARNINGS := -Wall -Wextra $(WERROR) -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla

# The engine loads only a back end that saw the same types, tables and scratch sizes as itself.
SEAM_HEADERS := $(sort $(wildcard kernels/*.h kernels/cuda/*.h))
SEAM_FLAG := -DMOE_GPU_VERSION=$(firstword $(shell cat $(SEAM_HEADERS) </dev/null | cksum))u

# Expanded late: the packages may be installed by an earlier target of the same run.
MOE_CPPFLAGS = -std=c11 -D_GNU_SOURCE -I. $(SEAM_FLAG) \
	$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
MOE_CFLAGS = $(WARNINGS) -pthread -fPIC -fvisibility=hidden -ffp-contract=off
MOE_LIBS = $(shell pkg-config --libs $(PACKAGES)) -lm -pthread

FLAGS_asan := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
FLAGS_tsan := -O1 -fsanitize=thread

# Only these folders are compiled for more than the baseline; the engine picks one at run time.
ISA_avx2 := -mavx2 -mfma -mf16c -ffp-contract=fast
ISA_avxvnni := $(ISA_avx2)
ISA_avx512 := $(ISA_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
ISA_dotprod := -march=armv8.2-a+dotprod -ffp-contract=fast
ISA_i8mm := -march=armv8.2-a+dotprod+i8mm -ffp-contract=fast
isa_flags = $(ISA_$(notdir $(patsubst %/,%,$(dir $(1)))))
# GCC refuses an -mcpu beside another -march.
own_flags = $(if $(call isa_flags,$(1)),$(patsubst -mcpu=%,-mtune=%,$(CFLAGS)),$(CFLAGS))

MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))
X86_SOURCES := $(wildcard kernels/cpu/avx*/*.c)
ARM_SOURCES := $(wildcard kernels/cpu/dotprod/*.c kernels/cpu/i8mm/*.c)
ENGINE_SOURCES := $(filter-out $(if $(filter x86_64,$(MACHINE)),,$(X86_SOURCES)) \
	$(if $(filter aarch64,$(MACHINE)),,$(ARM_SOURCES)),$(sort $(shell find engine kernels -name '*.c')))
MOECTL_SOURCES := $(wildcard tools/moectl/*.c)

# tests/NAME_test.c is a cmocka program and tests/probes/NAME.c a program that Python tests drive.
# Both may use tests/support/.
SUPPORT_SOURCES := $(wildcard tests/support/*.c)

define flavour
$(1)/obj/%.o: %.c
	@mkdir -p $$(@D)
	$$(CC) $$(MOE_CPPFLAGS) $$(CPPFLAGS) $$(MOE_CFLAGS) $$(call own_flags,$$<) $(2) $$(call isa_flags,$$<) \
		-MMD -MP -c $$< -o $$@

$(1)/obj/kernels/gpu.o $(1)/obj/tests/plan/mock_backend.o: $(SEAM_HEADERS)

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
