#include "flow/errors.h"

#include "core/error.h"

namespace ingot::flow {

Error public_error(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    return error;
  } catch (const ingot::Error& error) {
    return {static_cast<ingot_status>(error.failure()) + 1, error.what()};
  } catch (const std::exception& error) {
    return {INGOT_RUN_ERROR, error.what()};
  } catch (...) {
    return {INGOT_RUN_ERROR, "an exception that is no std::exception"};
  }
}

Error stage_error(const std::string& stage, RequestId request, const std::exception_ptr& thrown) {
  const Error inner = public_error(thrown);
  // The request of an inner flow has a number that means nothing to the caller.
  const bool is_nested = !inner.stage.empty() && inner.cause;
  const std::string name = is_nested ? stage + "/" + inner.stage : stage;
  const std::exception_ptr cause = is_nested ? inner.cause : thrown;
  Error error(inner.status,
              fmt::format("request {}: stage {:?}: {}", request, name, public_error(cause).what()));
  error.stage = name;
  error.cause = cause;
  error.was_dropped = is_nested && inner.was_dropped;
  return error;
}

}  // namespace ingot::flow
