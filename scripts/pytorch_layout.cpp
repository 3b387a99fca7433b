// The places of the private fields that the agent reads, for a row of crates/agent/src/features/pytorch/layout.rs.
// To add a release, run this with the folder of its headers, and then the tests in tests/taut/full/pytorch.rs:
//   g++ -std=c++20 -w -fno-access-control -DNDEBUG -DUSE_DISTRIBUTED -I INCLUDE -S -o - scripts/pytorch_layout.cpp | grep '^\s*#='
// PyPI's wheels up to 2.6 also need -D_GLIBCXX_USE_CXX11_ABI=0.
#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#define SHOW(name, value) asm("#= " #name " %c0" : : "i"(static_cast<long>(value)))

void show() {
    using at::RecordFunction;
    using Tag = c10::IValue::Tag;
    SHOW(callback_bytes, sizeof(at::RecordFunctionCallback));
    SHOW(scopes, at::RecordScope::NUM_SCOPES);
    SHOW(user_scope, at::RecordScope::USER_SCOPE);
    SHOW(needs_inputs, offsetof(at::RecordFunctionCallback, needs_inputs_));
    SHOW(thread, offsetof(RecordFunction, step_callbacks_.thread_id_));
    SHOW(scope, offsetof(RecordFunction, step_callbacks_.scope_));
    SHOW(sequence, offsetof(RecordFunction, sequence_nr_));
    SHOW(inputs, offsetof(RecordFunction, inputs_));
    SHOW(forward_thread, offsetof(RecordFunction, fwd_thread_id_));
    SHOW(is_async, offsetof(RecordFunction, is_async_));
    SHOW(value_bytes, sizeof(c10::IValue));
    SHOW(tensor_tag, Tag::Tensor);
    SHOW(int_tag, Tag::Int);
    SHOW(bool_tag, Tag::Bool);
    SHOW(list_tag, Tag::GenericList);
    SHOW(list_items, offsetof(c10::detail::ListImpl, list));
    SHOW(sizes, offsetof(c10::TensorImpl, sizes_and_strides_));
    SHOW(inline_sizes, C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE);
    SHOW(element_type, offsetof(c10::TensorImpl, data_type_));
    SHOW(group_rank, offsetof(c10d::Backend, rank_));
    SHOW(group_size, offsetof(c10d::Backend, size_));
    SHOW(group_name, offsetof(c10d::Backend, pg_desc_) - sizeof(std::string));
    SHOW(barrier, c10d::OpType::BARRIER);
}
