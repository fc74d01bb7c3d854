# make -j2 OUT=folder                builds folder/libcuda.so.1, and cuBLAS and cuDNN in folder/libraries
# make -j2 OUT=folder NVRTC=path test  tests it; the path is that of libnvrtc.so.13 or .12

OUT ?= ../../build/cuda_stand_in
# The interpreter's loops want this machine's vector instructions.
MACHINE ?= $(if $(filter x86_64,$(shell uname -m)),-march=native -mtune=generic)

COMPILE := $(CXX) -std=c++17 -pthread -Wall -Wextra -Werror -fPIC -fvisibility=hidden \
	-ffp-contract=off -MMD $(CXXFLAGS)
objects = $(patsubst %.cc,$(OUT)/objects/%.o,$(1))
HOT := $(call objects,ptx/float_operations.cc ptx/integer_operations.cc ptx/access.cc \
	ptx/execute.cc ptx/collectives.cc)
LIBRARY_OBJECTS := $(HOT) $(filter-out $(HOT),$(call objects,$(wildcard *.cc driver/*.cc ptx/*.cc)))
TEST_OBJECTS := $(call objects,$(wildcard tests/*.cc))

OPTIMIZE := -Og
$(HOT): OPTIMIZE := -O2 -fvect-cost-model=dynamic -fno-math-errno -fno-trapping-math $(MACHINE)
$(TEST_OBJECTS): OPTIMIZE := -O0 -frounding-math

.PHONY: all
all: $(OUT)/libcuda.so.1 $(OUT)/libraries/libcublas.so.13 $(OUT)/libraries/libcudnn.so.9

$(OUT)/libraries/libcublas.so.13: libraries/cublas.cc
$(OUT)/libraries/libcudnn.so.9: libraries/cudnn.cc
$(OUT)/libraries/lib%: libraries/elements.h cuda_api.h | $(OUT)/libcuda.so.1
	@mkdir -p $(@D)
	$(filter-out -MMD,$(COMPILE)) -O1 -shared $(filter %.cc,$^) $| -o $@

$(OUT)/libcuda.so.1: $(LIBRARY_OBJECTS)
	$(COMPILE) -shared -Wl,-soname,libcuda.so.1 -Wl,-z,defs -Wl,-Bsymbolic $^ -o $@

# With a run-time path, which wins over LD_LIBRARY_PATH, so that a real driver is never tested.
$(OUT)/self_test: $(TEST_OBJECTS) $(OUT)/libcuda.so.1
	$(COMPILE) $^ -ldl -Wl,--disable-new-dtags,-rpath,'$$ORIGIN' -o $@

$(OUT)/objects/%.o: %.cc Makefile
	@mkdir -p $(@D)
	$(COMPILE) $(OPTIMIZE) -c $< -o $@

.PHONY: test
test: $(OUT)/self_test all
	$(if $(NVRTC),,$(error set NVRTC to the path of libnvrtc))
	LD_LIBRARY_PATH=$(dir $(NVRTC)) $< $(NVRTC)

-include $(LIBRARY_OBJECTS:.o=.d) $(TEST_OBJECTS:.o=.d)
