#pragma once
#pragma GCC system_header

#include <xrt/kernway_base.h>

#include <cstdio>

typedef unsigned char xuid_t[16];

namespace xrt {

class uuid {
  public:
    uuid() = default;
    uuid(const xuid_t value) { std::memcpy(bytes, value, sizeof bytes); }

    explicit uuid(std::string text) {
        text.erase(std::remove(text.begin(), text.end(), '-'), text.end());
        bool is_hex = text.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
        detail::require(is_hex && text.size() == 2 * sizeof bytes, "a uuid has 32 hexadecimal digits");
        for (size_t at = 0; at < sizeof bytes; at++) bytes[at] = std::stoi(text.substr(2 * at, 2), nullptr, 16);
    }

    const xuid_t &get() const { return bytes; }

    std::string to_string() const {
        std::string text;
        for (size_t at = 0; at < sizeof bytes; at++) {
            char digits[3];
            std::snprintf(digits, sizeof digits, "%02x", bytes[at]);
            text.append(at == 4 || at == 6 || at == 8 || at == 10 ? "-" : "").append(digits);
        }
        return text;
    }

    operator bool() const { return *this != uuid(); }
    bool operator==(const uuid &other) const { return std::memcmp(bytes, other.bytes, sizeof bytes) == 0; }
    bool operator!=(const uuid &other) const { return !(*this == other); }
    bool operator<(const uuid &other) const { return std::memcmp(bytes, other.bytes, sizeof bytes) < 0; }

  private:
    xuid_t bytes = {};
};

} // namespace xrt
