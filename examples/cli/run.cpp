#include <deque>
#include <filesystem>
#include <numeric>

#include "loaded_model.hpp"
#include "output.hpp"

namespace cli {

using namespace sheave;

namespace {

/// Files that appear together or not at all, in a directory that is only left behind if they do.
class output_directory {
 public:
  explicit output_directory(const std::filesystem::path& path) : path_(path) {
    std::error_code problem;
    for (auto missing = path; !missing.empty() && !std::filesystem::exists(missing, problem);
         missing = missing.parent_path())
      created_.push_back(missing);
    std::filesystem::create_directories(path, problem);
    require(!problem, "cannot make the directory '", path.string(), "': ", problem.message());
  }

  output_directory(const output_directory&) = delete;
  output_directory& operator=(const output_directory&) = delete;

  ~output_directory() {
    files_.clear();
    std::error_code ignored;
    for (const std::filesystem::path& each : created_) std::filesystem::remove(each, ignored);
  }

  void add(const std::string& name, const runtime::tensor& content) {
    npy::write(content, files_.emplace_back(path_ / name));
    // An open draft leaves nothing behind after a kill, but a process may hold only so many.
    constexpr std::size_t most_open = 128;
    if (files_.size() > most_open) files_.back().close();
  }

  void commit() {
    for (output_file& file : files_) file.close();
    for (output_file& file : files_) file.commit();
    created_.clear();
  }

 private:
  std::filesystem::path path_;
  std::vector<std::filesystem::path> created_;
  std::deque<output_file> files_;
};

host_tensor as_tensor(number x) {
  if (x.kind() == category::boolean) return host_tensor::of<bool8>({}, {x.as<bool8>()});
  return x.is_floating() ? host_tensor::of<double>({}, {x.as<double>()})
                         : host_tensor::of<std::int64_t>({}, {x.bits()});
}

/// The first elements, and the largest, which for a classifier is its prediction.
std::string preview(const runtime::tensor& output) {
  constexpr std::size_t most_shown = 10;
  const host_tensor wide = host_tensor::converted(output, is_floating(output.type) ? f64 : i64);
  const auto count = static_cast<std::size_t>(output.numel());
  std::string text = concat(output.type, '[', join(output.sizes), "] =");
  for (std::size_t i = 0; i < std::min(count, most_shown); ++i) {
    text += wide.element == f64 ? formatted(" %.4g", wide.data.as<double>()[i])
                                : concat(' ', wide.data.as<std::int64_t>()[i]);
  }
  if (count > most_shown) text += " ...";
  if (count < 2 || wide.element != f64) return text;
  const std::span<const double> elements = wide.data.as<double>();
  const auto largest = std::max_element(elements.begin(), elements.end());
  return concat(text, "\n  largest: ", formatted("%.4g", *largest), " at index ", largest - elements.begin());
}

}  // namespace

std::optional<std::uint64_t> memory_to_run(const shared_bytes& program, std::string_view method) {
  const std::vector<runtime::backend*> backends = all_runtimes();
  std::uint64_t bytes = 0;
  const runtime::status measured =
      runtime::method::measure(program.bytes, {portable_kernels::table(), backends}, bytes, method);
  return measured.ok() ? std::optional(bytes) : std::nullopt;
}

void run(const run_options& options, const std::string& directory) {
  loaded_model model(options);
  if (model.calls().empty()) model.calls().emplace_back();
  std::optional<output_directory> files;
  if (!directory.empty()) files.emplace(directory);
  std::vector<std::string> previews;

  for (std::size_t turn = 0; turn < model.calls().size(); ++turn) {
    const call& inputs = model.calls()[turn];
    try {
      model.runner()(std::vector<runtime::tensor>(inputs.begin(), inputs.end()));
    } catch (const error& failure) {
      throw failure.prefixed(model.calls().size() > 1 ? concat("call ", turn, ": ") : "");
    }
    const std::span<const runtime::value* const> outputs = model.runner().method().outputs();
    for (std::size_t position = 0; position < outputs.size(); ++position) {
      const runtime::value& output = *outputs[position];
      if (!output.is_tensor() && output.kind != runtime::value_kind::number) continue;
      const host_tensor literal = output.is_tensor() ? host_tensor{} : as_tensor(output.number);
      const runtime::tensor content = output.is_tensor() ? *output.tensor : literal;
      if (files) files->add(concat(turn, '_', position, ".npy"), content);
      if (!files)
        previews.push_back(concat(model.calls().size() > 1 ? concat("call ", turn, ", ") : "", "output ", position,
                                  ": ", preview(content)));
    }
  }
  if (files) files->commit();
  for (const std::string& line : previews) print_line(line);
}

}  // namespace cli
