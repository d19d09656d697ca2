# For `make test-full` on x86-64: the tiers that this processor may lack. AVX-VNNI and AVX-512 are
# built from AVX2 through SIMDe, and the whole engine is built for Arm, to run under qemu.

KERNEL_PROGRAMS := tests/kernels_test tests/cpu_threads_test tests/probes/logits

SIMULATED := $(BUILD)/simulated
SIMULATED_SOURCES := kernels/cpu/dsp.c $(filter-out kernels/cpu/avx2/%,$(X86_SOURCES))

$(SIMULATED)/obj/kernels/cpu/avx%.o: SIMULATED_FLAGS = $(ISA_avx2) -Wno-psabi \
	-include tests/processors/simulated.h
$(SIMULATED)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(MOE_CPPFLAGS) -DMOE_CPU_SIMULATED $(MOE_CFLAGS) -O1 $(SIMULATED_FLAGS) -MMD -MP -c $< -o $@

# These objects come first, so the library's own stay out.
$(SIMULATED)/tests/%: $(BUILD)/obj/tests/%.o $(SIMULATED_SOURCES:%.c=$(SIMULATED)/obj/%.o) \
	$(BUILD)/libsupport.a $(BUILD)/libmoe.a
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) $^ $(MOE_LIBS) -lcmocka -o $@

-include $(wildcard $(SIMULATED_SOURCES:%.c=$(SIMULATED)/obj/%.d))

ARM_ROOT := $(CACHE)/sysroot-arm64
ARM_LIBRARIES := $(ARM_ROOT)/usr/lib/aarch64-linux-gnu:$(ARM_ROOT)/lib/aarch64-linux-gnu
ARM_PACKAGES := libjansson-dev libpcre2-dev libutf8proc-dev libhwloc-dev libssl-dev libcmocka-dev \
	libjpeg-dev libpng-dev libwebp-dev

# Besides the kernels, what could depend on an unsigned char or on fused multiplication.
ARM_PROGRAMS := moectl $(KERNEL_PROGRAMS) \
	$(patsubst %,tests/%_test,forward sampler request reply calls keys tokenizer_threads)

.PHONY: simulated-programs arm-programs

# Where either cannot be built for want of a package, its tests skip with the reason left here.
give_up = { rm -rf $(1); mkdir -p $(1); echo "$(2)" | tee $(1)/absent >&2; }

simulated-programs: $(BUILD)/tests/cpu_threads_test $(BUILD)/libsupport.a $(BUILD)/libmoe.a \
	$(KERNEL_PROGRAMS:%=$(BUILD)/obj/%.o)
	@rm -f $(SIMULATED)/absent
	@if echo '#include <simde/x86/avx512/dpbusd.h>' | $(CC) $(CPPFLAGS) -E - >/dev/null 2>&1; then \
		$(MAKE) --no-print-directory $(KERNEL_PROGRAMS:%=$(SIMULATED)/%); \
	else $(call give_up,$(SIMULATED),SIMDe 0.7.4 or later is not installed); fi

# The cross compiler conflicts with gcc-multilib, and Ubuntu keeps arm64 in another archive.
arm-programs:
	@rm -f $(BUILD)/aarch64/absent
	@if scripts/install-packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross && \
		scripts/install-sysroot "$(ARM_ROOT)" arm64 $(ARM_PACKAGES); then \
		$(MAKE) --no-print-directory CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar NVCC= \
		BUILD=$(BUILD)/aarch64 $(ARM_PROGRAMS:%=$(BUILD)/aarch64/%) \
		CPPFLAGS="-isystem $(ARM_ROOT)/usr/include -isystem $(ARM_ROOT)/usr/include/aarch64-linux-gnu" \
		LDFLAGS="-L$(subst :, -L,$(ARM_LIBRARIES)) -Wl,--disable-new-dtags,-rpath,$(ARM_LIBRARIES)"; \
	else $(call give_up,$(BUILD)/aarch64,apt could not install the cross compiler or arm64 libraries); fi

test-full-programs: $(if $(ON_X86),simulated-programs arm-programs)
