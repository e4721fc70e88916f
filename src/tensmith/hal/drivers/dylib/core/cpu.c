#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE

#include "cpu.h"

#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#if defined(__x86_64__)

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#define EXTENDED 0x80000000u
#define OSXSAVE_BIT 27

enum { EAX, EBX, ECX, EDX };
/* Where each leaf's registers are among all the answers. */
enum { LEAF_1 = 0, LEAF_7 = 4, LEAF_7_1 = 8, EXTENDED_1 = 12, WORDS = 16 };
/* The kinds of register that the operating system has to save. */
enum { AVX = 0x06, AMX = 0x60000 };
#ifdef __APPLE__
enum { AVX512 = AVX }; /* It saves the wider ones only once a thread has used them. */
#else
enum { AVX512 = 0xE6 };
#endif

static const struct {
  char name[16];
  uint8_t word, bit;
  uint32_t saved;
} features[] = {
    {"cx8", LEAF_1 + EDX, 8, 0},
    {"cmov", LEAF_1 + EDX, 15, 0},
    {"mmx", LEAF_1 + EDX, 23, 0},
    {"fxsr", LEAF_1 + EDX, 24, 0},
    {"sse", LEAF_1 + EDX, 25, 0},
    {"sse2", LEAF_1 + EDX, 26, 0},
    {"sse3", LEAF_1 + ECX, 0, 0},
    {"ssse3", LEAF_1 + ECX, 9, 0},
    {"fma", LEAF_1 + ECX, 12, AVX},
    {"cx16", LEAF_1 + ECX, 13, 0},
    {"sse4.1", LEAF_1 + ECX, 19, 0},
    {"sse4.2", LEAF_1 + ECX, 20, 0},
    {"crc32", LEAF_1 + ECX, 20, 0},
    {"movbe", LEAF_1 + ECX, 22, 0},
    {"popcnt", LEAF_1 + ECX, 23, 0},
    {"xsave", LEAF_1 + ECX, 26, AVX},
    {"avx", LEAF_1 + ECX, 28, AVX},
    {"f16c", LEAF_1 + ECX, 29, AVX},
    {"bmi", LEAF_7 + EBX, 3, 0},
    {"avx2", LEAF_7 + EBX, 5, AVX},
    {"bmi2", LEAF_7 + EBX, 8, 0},
    {"avx512f", LEAF_7 + EBX, 16, AVX512},
    {"avx512dq", LEAF_7 + EBX, 17, AVX512},
    {"adx", LEAF_7 + EBX, 19, 0},
    {"avx512ifma", LEAF_7 + EBX, 21, AVX512},
    {"avx512cd", LEAF_7 + EBX, 28, AVX512},
    {"avx512bw", LEAF_7 + EBX, 30, AVX512},
    {"avx512vl", LEAF_7 + EBX, 31, AVX512},
    {"avx512vbmi", LEAF_7 + ECX, 1, AVX512},
    {"avx512vbmi2", LEAF_7 + ECX, 6, AVX512},
    {"gfni", LEAF_7 + ECX, 8, 0},
    {"avx512vnni", LEAF_7 + ECX, 11, AVX512},
    {"avx512bitalg", LEAF_7 + ECX, 12, AVX512},
    {"avx512vpopcntdq", LEAF_7 + ECX, 14, AVX512},
    {"amx-bf16", LEAF_7 + EDX, 22, AMX},
    {"avx512fp16", LEAF_7 + EDX, 23, AVX512},
    {"amx-tile", LEAF_7 + EDX, 24, AMX},
    {"amx-int8", LEAF_7 + EDX, 25, AMX},
    {"avxvnni", LEAF_7_1 + EAX, 4, AVX},
    {"avx512bf16", LEAF_7_1 + EAX, 5, AVX512},
    {"avxifma", LEAF_7_1 + EAX, 23, AVX},
    {"avxvnniint8", LEAF_7_1 + EDX, 4, AVX},
    {"avxneconvert", LEAF_7_1 + EDX, 5, AVX},
    {"avxvnniint16", LEAF_7_1 + EDX, 10, AVX},
    {"sahf", EXTENDED_1 + ECX, 0, 0},
    {"lzcnt", EXTENDED_1 + ECX, 5, 0},
    {"sse4a", EXTENDED_1 + ECX, 6, 0},
    {"prfchw", EXTENDED_1 + ECX, 8, 0},
    {"xop", EXTENDED_1 + ECX, 11, AVX},
    {"fma4", EXTENDED_1 + ECX, 16, AVX},
    {"tbm", EXTENDED_1 + ECX, 21, 0},
};

static void cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]) {
  __asm__("cpuid"
          : "=a"(registers[EAX]), "=b"(registers[EBX]), "=c"(registers[ECX]), "=d"(registers[EDX])
          : "a"(leaf), "c"(subleaf));
}

static uint32_t last_leaf(uint32_t first) {
  uint32_t registers[4];
  cpuid(first, 0, registers);
  return registers[EAX];
}

static uint32_t saved_registers(void) {
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

/* One bit for each of `features`. */
static uint64_t detect(void) {
  uint32_t words[WORDS] = {0};
  cpuid(1, 0, words + LEAF_1);
  cpuid(EXTENDED + 1, 0, words + EXTENDED_1);
  if (last_leaf(0) >= 7) cpuid(7, 0, words + LEAF_7);
  if (words[LEAF_7 + EAX] >= 1) cpuid(7, 1, words + LEAF_7_1);
  uint32_t saved = words[LEAF_1 + ECX] >> OSXSAVE_BIT & 1 ? saved_registers() : 0;
  uint64_t present = 0;
  for (size_t n = 0; n < COUNT(features); n++) {
    bool is_saved = (saved & features[n].saved) == features[n].saved;
    if (is_saved && words[features[n].word] >> features[n].bit & 1) present |= UINT64_C(1) << n;
  }
  return present;
}

/* Linux wants a process to ask before it uses AMX. */
static bool may_use_amx(void) {
#ifdef __linux__
  const long request_state = 0x1023, tile_data = 18;
  return syscall(SYS_arch_prctl, request_state, tile_data) == 0;
#else
  return true;
#endif
}

static bool is_present(size_t feature) {
  static _Atomic uint64_t known; /* In a virtual machine, each CPUID takes microseconds. */
  uint64_t present = known;
  if (!present) known = present = detect();
  return present >> feature & 1 && (features[feature].saved != AMX || may_use_amx());
}

void tsm_cpu_brand(char brand[48]) {
  uint32_t words[12] = {0};
  if (last_leaf(EXTENDED) >= EXTENDED + 4) {
    for (uint32_t n = 0; n < 3; n++) cpuid(EXTENDED + 2 + n, 0, words + (size_t)4 * n);
  }
  memcpy(brand, words, sizeof words);
}

#elif defined(__aarch64__)

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

enum { NEVER = 0, ALWAYS = 255 };

static const struct {
  char name[16];
  uint8_t hwcap_bit;     /* In Linux's AT_HWCAP, or from 32 on in AT_HWCAP2. */
  uint8_t windows_query; /* The argument of IsProcessorFeaturePresent. */
  const char *apple_key; /* For sysctl, unless every Apple CPU has the feature. */
} features[] = {
    {"fp-armv8", 0, ALWAYS, NULL},
    {"neon", 1, ALWAYS, NULL},
    {"crc", 7, 31, NULL},
    {"lse", 8, 34, NULL},
    {"fullfp16", 9, NEVER, NULL},
    {"rdm", 12, NEVER, NULL},
    {"jsconv", 13, 44, NULL},
    {"complxnum", 14, NEVER, NULL},
    {"rcpc", 15, 45, NULL},
    {"sha3", 17, NEVER, NULL},
    {"dotprod", 20, 43, NULL},
    {"sve", 22, NEVER, "hw.optional.arm.FEAT_SVE"},
    {"fp16fml", 23, NEVER, NULL},
    {"sve2", 32 + 1, NEVER, "hw.optional.arm.FEAT_SVE2"},
    {"i8mm", 32 + 13, NEVER, "hw.optional.arm.FEAT_I8MM"},
    {"bf16", 32 + 14, NEVER, "hw.optional.arm.FEAT_BF16"},
};

static bool is_present(size_t feature) {
#if defined(_WIN32)
  DWORD query = features[feature].windows_query;
  return query == ALWAYS || (query != NEVER && IsProcessorFeaturePresent(query));
#elif defined(__APPLE__)
  const char *key = features[feature].apple_key;
  int64_t value = 0;
  size_t size = sizeof value;
  return !key || (sysctlbyname(key, &value, &size, NULL, 0) == 0 && value);
#else
  const unsigned long hwcap = 16, hwcap2 = 26, bit = features[feature].hwcap_bit;
  return getauxval(bit < 32 ? hwcap : hwcap2) >> bit % 32 & 1;
#endif
}

#endif

#ifndef __x86_64__
void tsm_cpu_brand(char brand[48]) { (void)brand; }
#endif

bool tsm_cpu_has(const char *feature) {
#if defined(__x86_64__) || defined(__aarch64__)
  for (size_t n = 0; n < COUNT(features); n++) {
    if (strcmp(features[n].name, feature) == 0) return is_present(n);
  }
#else
  (void)feature;
#endif
  return false;
}
