#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ops/products.h"
#include "plan/backend.h"

namespace ingot::cpu {

const Backend& backend();

// The instruction sets that have kernels and that this machine can run, best first.
std::vector<std::string> instruction_sets();
// The one that lowering picks: the best, or the one that the variable INGOT_ISA names.
std::string instruction_set();
// Applies to what is lowered from now on. Throws InvalidArgument if it is not in the list.
void use_instruction_set(std::string_view name);

// Whether products of scaled weights trade multiplications for additions, as Winograd's inner
// product does (see cpu/scaling.h).
bool multiplies_in_pairs();

// Whether the instruction set has VNNI's integer dot products (see cpu/simd/dot-inl.h).
bool has_vnni();
// The same for VBMI's permutations of bytes.
bool has_vbmi();
// Whether products of bytes take them as 16-bit integers, which needs scratch.
bool widens_bytes();

// The float32 multiply-adds in a cycle of the cores that usually have the instruction set.
int multiply_adds_per_cycle();
// The time of a multiply-add of scaled operands, over that of an ordinary one.
double multiply_add_cost(Scaling scaling);
// The same for bytes.
double byte_multiply_add_cost();

}  // namespace ingot::cpu
