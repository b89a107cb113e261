// A container's name, kernels, compute units and arguments, read with no device.
#pragma once
#pragma GCC system_header

#include <xrt/xrt_uuid.h>

#include <fstream>
#include <sstream>

namespace xrt {
namespace detail {

// The text of one XML element, in the regular form that linkers write.
struct element {
    std::string text;

    std::vector<element> all(const std::string &tag) const {
        std::vector<element> found;
        for (size_t start = text.find("<" + tag + " "); start != std::string::npos;) {
            size_t next = text.find("<" + tag + " ", start + 1);
            found.push_back({text.substr(start, next - start)});
            start = next;
        }
        return found;
    }

    std::string get(const std::string &attribute) const {
        size_t start = text.find(" " + attribute + "=\"");
        if (start == std::string::npos) return "";
        start += attribute.size() + 3;
        std::string value = text.substr(start, text.find('"', start) - start);
        const char *const entities[][2] = {{"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}, {"&amp;", "&"}};
        for (auto entity : entities)
            for (size_t at = 0; (at = value.find(entity[0], at)) != std::string::npos; at++)
                value.replace(at, std::strlen(entity[0]), entity[1]);
        return value;
    }

    uint64_t number(const std::string &attribute) const { return std::strtoull(get(attribute).c_str(), nullptr, 0); }
};

} // namespace detail

class xclbin : public detail::handle<std::string> {
  public:
    struct arg {
        detail::element xml;
        explicit operator bool() const { return !xml.text.empty(); }
        std::string get_name() const { return xml.get("name"); }
        std::string get_port() const { return xml.get("port"); }
        std::string get_host_type() const { return xml.get("type"); }
        uint64_t get_size() const { return xml.number("hostSize"); }
        uint64_t get_offset() const { return xml.number("offset"); }
        size_t get_index() const { return xml.number("id"); }
    };

    // What a kernel and each of its compute units have in common.
    struct with_arguments {
        detail::element xml;
        std::string name;
        explicit operator bool() const { return !name.empty(); }
        std::string get_name() const { return name; }
        size_t get_num_args() const { return get_args().size(); }
        arg get_arg(int32_t index) const { return get_args().at(index); }

        std::vector<arg> get_args() const {
            std::vector<arg> arguments;
            for (const auto &argument : xml.all("arg"))
                if (!argument.get("id").empty()) arguments.push_back({argument});
            return arguments;
        }
    };

    struct ip : with_arguments {
        uint64_t base = 0;
        uint64_t get_base_address() const { return base; }
    };

    struct kernel : with_arguments {
        std::vector<ip> get_cus() const {
            std::vector<ip> units;
            for (const auto &instance : xml.all("instance")) {
                ip unit;
                unit.xml = xml;
                unit.name = name + ":" + instance.get("name");
                unit.base = instance.number("base");
                units.push_back(unit);
            }
            return units;
        }
    };

    xclbin() = default;
    explicit xclbin(const std::vector<char> &data) { take(std::string(data.begin(), data.end())); }

    explicit xclbin(const std::string &path) {
        std::ifstream file(path, std::ios::binary);
        if (!file) throw std::runtime_error("cannot open the container " + path);
        std::ostringstream bytes;
        bytes << file.rdbuf();
        take(bytes.str());
    }

    uuid get_uuid() const { return uuid(reinterpret_cast<const unsigned char *>(&state_of()[uuid_at])); }
    std::string get_xsa_name() const { return state_of().substr(platform_at, 64).c_str(); }

    std::vector<kernel> get_kernels() const {
        std::vector<kernel> kernels;
        for (const auto &xml : metadata().all("kernel")) {
            kernels.emplace_back();
            kernels.back().xml = xml;
            kernels.back().name = xml.get("name");
        }
        return kernels;
    }

    kernel get_kernel(const std::string &name) const {
        for (const auto &candidate : get_kernels())
            if (candidate.name == name) return candidate;
        return {};
    }

    std::vector<ip> get_ips() const {
        std::vector<ip> units;
        for (const auto &each : get_kernels())
            for (const auto &unit : each.get_cus()) units.push_back(unit);
        return units;
    }

  private:
    enum : size_t { platform_at = 352, uuid_at = 416, count_at = 448, table_at = 456, entry_bytes = 40 };

    void take(std::string bytes) {
        detail::require(bytes.size() >= table_at && bytes.compare(0, 7, "xclbin2") == 0, "this is not a container");
        shared = std::make_shared<std::string>(std::move(bytes));
    }

    template <typename T> T field(size_t at) const {
        T value;
        detail::require(at + sizeof value <= state_of().size(), "the container is cut short");
        std::memcpy(&value, &state_of()[at], sizeof value);
        return value;
    }

    detail::element metadata() const {
        const uint32_t metadata_kind = 2;
        for (size_t index = 0; index < field<uint32_t>(count_at); index++) {
            size_t entry = table_at + index * entry_bytes;
            if (field<uint32_t>(entry) == metadata_kind)
                return {state_of().substr(field<uint64_t>(entry + 24), field<uint64_t>(entry + 32))};
        }
        return {};
    }
};

} // namespace xrt
