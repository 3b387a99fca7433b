// Stands in for a release of PyTorch that Taut does not know. Its interfaces may mean anything, so no call is safe.
#include <cstdlib>
#include <map>
#include <string>

namespace caffe2 {
const std::map<std::string, std::string> &GetBuildOptions() {
    static const std::map<std::string, std::string> options{
        {"BLAS_INFO", "open"}, {"BUILD_TYPE", "Release"}, {"TORCH_VERSION", "2.99.0"}, {"USE_CUDA", "0"}, {"USE_MPI", "0"}};
    return options;
}
}

namespace at {
struct RecordFunctionCallback {};
struct RecordFunction {
    const char *name() const;
};
const char *RecordFunction::name() const { std::abort(); }
void addGlobalCallback(RecordFunctionCallback) { std::abort(); }
}
