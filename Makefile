# The one entry point. Each fragment in mk/ adds the targets of one concern.

BUILD ?= build
CFLAGS ?= -O2 -g
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ngx_moe

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean

include mk/engine.mk
include $(filter-out mk/engine.mk,$(sort $(wildcard mk/*.mk)))

clean:
	rm -rf $(BUILD)
