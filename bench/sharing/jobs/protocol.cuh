// A CUDA job's end of the protocol that `../job.rs` describes.
#pragma once

#include <time.h>

#include <string>
#include <vector>

#include "../../common/check.cuh"

inline long long host_nanoseconds() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ll + time.tv_nsec;
}

inline double now() { return host_nanoseconds() / 1e3; }

// Spins, since waking from sleep takes longer than the effects that are measured.
inline void wait_until(double time) {
  while (now() < time) {
  }
}

// The words of the next line, or none at the end of the input.
inline std::vector<std::string> next_command() {
  std::vector<std::string> words(1);
  for (int letter; (letter = std::getchar()) != '\n';) {
    if (letter == EOF) return {};
    if (letter == ' ') {
      words.emplace_back();
    } else {
      words.back() += static_cast<char>(letter);
    }
  }
  return words;
}

// A JSON object on one line, sent when it goes out of scope.
class Reply {
 public:
  ~Reply() {
    std::printf("{%s}\n", fields_.c_str());
    std::fflush(stdout);
  }

  Reply& flag(const char* name, bool value) { return field(name, value ? "true" : "false"); }
  Reply& number(const char* name, double value) { return field(name, std::to_string(value)); }
  Reply& numbers(const char* name, const std::vector<double>& values) {
    std::string list;
    for (double value : values) list += (list.empty() ? "" : ",") + std::to_string(value);
    return field(name, "[" + list + "]");
  }

 private:
  Reply& field(const std::string& name, const std::string& value) {
    fields_ += (fields_.empty() ? "\"" : ",\"") + name + "\":" + value;
    return *this;
  }

  std::string fields_;
};

inline int attribute(cudaDeviceAttr which) {
  int value;
  CHECK(cudaDeviceGetAttribute(&value, which, 0));
  return value;
}

inline void greet() {
  const double hertz = 1e3 * attribute(cudaDevAttrMemoryClockRate);
  const double bus_bytes = attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  Reply().number("peak_bandwidth", 2 * hertz * bus_bytes);
}
