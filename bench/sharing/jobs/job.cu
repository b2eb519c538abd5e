// An ordinary CUDA program that serves requests or runs a batch, as `../job.rs` commands it.
//
//   job                       in an ordinary stream
//   job priority              in a stream of the highest priority
//   job green SKIPPED SMS     in a green context
#include <map>
#include <optional>

#include "../../common/green.cuh"
#include "protocol.cuh"
#include "works.cuh"

constexpr unsigned kQueued = 3;
constexpr int kChecked = 16;
// A launch would cover up the mistakes of the one before it, so these turns have an output each.
// The other turns share one more.
constexpr unsigned kCheckedTurns[] = {16, 64, 256, 1024};
constexpr unsigned kOutputs = std::size(kCheckedTurns) + 1;

class Job {
 public:
  explicit Job(cudaStream_t stream) : stream_(stream) {
    for (float** input : {&inputs_.first, &inputs_.second})
      CHECK(cudaMalloc(input, kCapacity * sizeof(float)));
    for (float*& out : outputs_) CHECK(cudaMalloc(&out, kCapacity * sizeof(float)));
    for (cudaEvent_t& it : events_) CHECK(cudaEventCreateWithFlags(&it, cudaEventDisableTiming));
    fill<<<kCapacity / 256, 256, 0, stream_>>>(inputs_.first, inputs_.second);
  }

  void load(const std::string& name) {
    name_ = name;
    work_ = work_named(name, inputs_);
    if (digests_.count(name) == 0) {
      work_->launch_reference(outputs_[0], stream_);
      digests_[name] = checker_.digest(outputs_[0], work_->count, stream_);
    }
    for (float* out : outputs_) poison(out, work_->count, stream_);
    turns_ = 0;
    finish(stream_);
    Reply().number("bytes", work_->bytes);
  }

  void serve(double deadline, const std::vector<double>& arrivals) {
    std::vector<double> begins, ends;
    for (auto* times : {&begins, &ends}) times->reserve(arrivals.size());
    for (double arrival : arrivals) {
      wait_until(arrival);
      if (now() > deadline) break;
      begins.push_back(now());
      launch();
      finish(stream_);
      ends.push_back(now());
    }
    Reply().numbers("begins", begins).numbers("ends", ends);
  }

  void repeat(double deadline) {
    std::vector<double> marks{now()};
    for (unsigned started = 0, ended = 0;; ++ended) {
      for (; started < ended + kQueued && now() < deadline; ++started) {
        launch();
        CHECK(cudaEventRecord(events_[started % kQueued], stream_));
      }
      if (ended == started) break;
      CHECK(cudaEventSynchronize(events_[ended % kQueued]));
      marks.push_back(now());
    }
    finish(stream_);
    Reply().numbers("marks", marks);
  }

  void check() const {
    bool is_right = holds_result(outputs_[kOutputs - 1]);
    for (unsigned i = 0; i < kOutputs - 1; ++i) {
      if (kCheckedTurns[i] < turns_) is_right &= holds_result(outputs_[i]);
    }
    Reply().flag("is_right", is_right);
  }

 private:
  void launch() {
    unsigned output = 0;
    while (output < kOutputs - 1 && kCheckedTurns[output] != turns_) ++output;
    ++turns_;
    work_->launch(outputs_[output], stream_);
  }

  bool holds_result(const float* out) const {
    return checker_.digest(out, work_->count, stream_) == digests_.at(name_) &&
           agrees_with_host(name_.c_str(), out, work_->count, kChecked, work_->expected);
  }

  cudaStream_t stream_;
  cudaEvent_t events_[kQueued];
  Inputs inputs_;
  float* outputs_[kOutputs];
  Checker checker_;
  // Of each work's reference.
  std::map<std::string, unsigned> digests_;
  std::string name_;
  std::optional<Work> work_;
  unsigned turns_ = 0;
};

cudaStream_t stream_for(const std::vector<std::string>& arguments) {
  const std::string way = arguments.empty() ? "" : arguments[0];
  if (way == "green")
    return green_stream(std::stoi(arguments.at(2)), kGroups, std::stoi(arguments.at(1)));
  int highest = 0;
  if (way == "priority") CHECK(cudaDeviceGetStreamPriorityRange(nullptr, &highest));
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest));
  return stream;
}

int main(int count, char** arguments) {
  CHECK(cudaSetDevice(0));
  const cudaStream_t stream = stream_for({arguments + 1, arguments + count});
  greet();
  // A job takes no memory while it waits for its arrangement's turn.
  std::optional<Job> job;
  for (std::vector<std::string> words; !(words = next_command()).empty();) {
    if (!job) job.emplace(stream);
    if (words[0] == "load") {
      job->load(words.at(1));
    } else if (words[0] == "serve") {
      std::vector<double> arrivals;
      for (size_t i = 2; i < words.size(); ++i) arrivals.push_back(std::stod(words[i]));
      job->serve(std::stod(words.at(1)), arrivals);
    } else if (words[0] == "repeat") {
      job->repeat(std::stod(words.at(1)));
    } else if (words[0] == "check") {
      job->check();
    } else {
      return 2;
    }
  }
}
