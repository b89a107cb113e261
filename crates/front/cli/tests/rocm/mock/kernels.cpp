// Runs a code object's kernel on this processor, from the LLVM IR that it was compiled from.
//
// The mock is also given to Kernway as its LLVM. It passes everything on to the real one, but has each kernel carry its
// own IR as data. That IR is compiled again here, with AMD's intrinsics as calls to this file and a fiber for each thread.
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <mutex>

#include "mock.h"

using std::string;

extern "C" {
void *LLVMContextCreate(), *LLVMCreatePassBuilderOptions();
char *LLVMGetDefaultTargetTriple(), *LLVMGetHostCPUName(), *LLVMGetHostCPUFeatures();
int LLVMParseIRInContext(void* context, void* text, void** module, char** message);
int LLVMGetTargetFromTriple(const char* triple, void** target, char** message);
void* LLVMCreateTargetMachine(void* target, const char*, const char*, const char*, int level, int relocation, int model);
void* LLVMRunPasses(void* module, const char* passes, void* machine, void* options);
int LLVMTargetMachineEmitToMemoryBuffer(void* machine, void* module, int kind, char** message, void** object);
void LLVMContextDispose(void* context);
void* LLVMOrcCreateLLJIT(void** jit, void* builder);
void* LLVMOrcLLJITGetMainJITDylib(void* jit);
void* LLVMOrcLLJITAddObjectFile(void* jit, void* library, void* object);
void* LLVMOrcLLJITLookup(void* jit, void** address, const char* name);

void* LLVMCreateMemoryBufferWithMemoryRangeCopy(const char* start, size_t length, const char* name) {
  string text(start, length);
  if (text.find("amdgpu_kernel") != string::npos) {
    string quoted;
    for (char letter : text) quoted += letter == '"' ? "\\22" : string(1, letter);
    text += "@source = protected addrspace(4) constant [" + std::to_string(length + 1) + " x i8] c\"" + quoted + "\\00\"";
  }
  auto real = (decltype(&LLVMCreateMemoryBufferWithMemoryRangeCopy))dlsym(RTLD_NEXT, __func__);
  return real(text.data(), text.size(), name);
}
}

constexpr unsigned MOST_THREADS = 1024, MOST_PARAMETERS = 256, STACK_BYTES = 128 << 10;

enum Stop { ENDED, BARRIER, PERMUTE, MFMA, WMMA };

struct Fiber {
  jmp_buf place;
  bool is_started;
  Stop stop;
  // An instruction's operands. The last receives its result.
  float *a, *b, *c;
};

// One block runs at a time.
static std::mutex running;
static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static unsigned block, thread;
static void* entry;
static uint64_t arguments[MOST_PARAMETERS];
alignas(64) static unsigned char shared[2 * SHARED_BYTES];

static void stop(Stop reason, float* a, float* b, float* c) {
  Fiber& fiber = fibers[thread];
  fiber.stop = reason, fiber.a = a, fiber.b = b, fiber.c = c;
  if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

static void run_threads() {
  for (;; stop(ENDED, nullptr, nullptr, nullptr)) ((void (*)(uint64_t*))entry)(arguments);
}

static Stop resume(unsigned number) {
  thread = number;
  if (_setjmp(scheduler)) return fibers[thread].stop;
  if (fibers[number].is_started) _longjmp(fibers[number].place, 1);
  fibers[number].is_started = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&start, run_threads, 0);
  setcontext(&start);
  abort();
}

// D = A·B + C, with the registers dealt out as AMD's Matrix Instruction Calculator says.
static void multiply(Fiber* wave, bool is_mfma) {
  float a[16][16], b[16][16], d[16][16] = {};
  for (int line = 0; line < 16; line++)
    for (int k = 0; k < 16; k++) {
      Fiber& holder = wave[is_mfma ? 16 * (k / 4) + line : line + 16 * (k % 2)];
      a[line][k] = holder.a[is_mfma ? k % 4 : k], b[k][line] = holder.b[is_mfma ? k % 4 : k];
    }
  for (int i = 0; i < 16; i++)
    for (int k = 0; k < 16; k++)
      for (int j = 0; j < 16; j++) d[i][j] += a[i][k] * b[k][j];
  for (int i = 0; i < 16; i++)
    for (int j = 0; j < 16; j++) (is_mfma ? wave[16 * (i / 4) + j].c[i % 4] : wave[16 * i % 32 + j].c[i / 2]) += d[i][j];
}

// Takes one wavefront to the next barrier, or to the end.
static Stop run_wavefront(unsigned first, unsigned count, unsigned width) {
  for (Fiber* wave = fibers + first;;) {
    Stop reason = resume(first);
    for (unsigned lane = 1; lane < count; lane++)
      if (resume(first + lane) != reason) complain("a wavefront's threads have parted"), abort();
    if (reason == ENDED || reason == BARRIER) return reason;
    if (reason != PERMUTE && count != (reason == MFMA ? 64 : 32)) complain("a wavefront is not whole"), abort();
    if (reason != PERMUTE) multiply(wave, reason == MFMA);
    else
      for (unsigned lane = 0; lane < count; lane++) memcpy(wave[lane].c, wave[*(unsigned*)wave[lane].a / 4 % width].b, 4);
  }
}

void run_blocks(hipFunction_t kernel, unsigned blocks, unsigned shared_bytes, std::vector<uint64_t> parameters) {
  std::lock_guard lock(running);
  entry = kernel->entry;
  std::copy(parameters.begin(), parameters.end(), arguments);
  memset(shared, 0xff, sizeof shared);
  for (block = 0; block < blocks; block++) {
    memset(shared, 0xff, shared_bytes);
    for (Stop reason = BARRIER; reason != ENDED;)
      for (unsigned first = 0; first < kernel->threads; first += kernel->wavefront) {
        Stop own = run_wavefront(first, std::min(kernel->wavefront, kernel->threads - first), kernel->wavefront);
        if (first && own != reason) complain("only some wavefronts reach a barrier"), abort();
        reason = own;
      }
  }
  for (size_t at = shared_bytes; at < sizeof shared; at++)
    if (shared[at] != 0xff) complain("a store past the launch's shared memory"), abort();
}

static void replace(string& text, const string& old, const string& with) {
  string result;
  size_t done = 0;
  for (size_t at; (at = text.find(old, done)) != string::npos; done = at + old.size())
    result.append(text, done, at - done) += with;
  text = result.append(text, done);
}

static string address(const void* place) { return "inttoptr (i64 " + std::to_string((uint64_t)place) + " to ptr)"; }

// An intrinsic that stops its thread with its operands in memory. `widen` turns the factor `%X` into `%X.wide`.
static string collective(string name, Stop reason, string factor, string wide, string sum, string widen, string rest) {
  string text = "define internal " + sum + " @amdgcn." + name + "(" + factor + " %a, " + factor + " %b" + rest + ") {\n";
  for (string side : {"%a", "%b"}) {
    string lines = widen + "\n%X.place = alloca " + wide + "\nstore " + wide + " %X.wide, ptr %X.place\n";
    replace(lines, "%X", side);
    text += lines;
  }
  text += "%sum = alloca " + sum + "\n" + (rest.empty() ? "" : "store " + sum + " %c, ptr %sum\n");
  text += "call void " + address((void*)stop) + "(i32 " + std::to_string(reason) + ", ptr %a.place, ptr %b.place, ptr %sum)\n";
  return text + "%d = load " + sum + ", ptr %sum\nret " + sum + " %d\n}\n";
}

static string intrinsics() {
  string text = "define internal void @amdgcn.s.barrier() {\ncall void " + address((void*)stop) + "(i32 " +
                std::to_string(BARRIER) + ", ptr null, ptr null, ptr null)\nret void\n}\n";
  text += "define internal void @amdgcn.sched.barrier(i32 %mask) {\nret void\n}\n";
  for (auto [name, number] : {std::pair{"workgroup", &block}, {"workitem", &thread}})
    text += string("define internal i32 @amdgcn.") + name + ".id.x() {\n%n = load volatile i32, ptr " + address(number) +
            "\nret i32 %n\n}\n";
  text += collective("ds.bpermute", PERMUTE, "i32", "i32", "i32", "%X.wide = or i32 %X, 0", "");
  for (Stop kind : {MFMA, WMMA})
    for (bool is_f16 : {true, false}) {
      auto of = [&](string element) { return (kind == MFMA ? "<4 x " : "<16 x ") + element + ">"; };
      string name = kind == MFMA ? (is_f16 ? "mfma.f32.16x16x16f16" : "mfma.f32.16x16x16bf16.1k")
                                 : (is_f16 ? "wmma.f32.16x16x16.f16.v8f32.v16f16" : "wmma.f32.16x16x16.bf16.v8f32.v16i16");
      string widen = is_f16 ? "%X.wide = fpext " + of("half") + " %X to " + of("float")
                            : "%X.low = zext " + of("i16") + " %X to " + of("i32") + "\n%X.high = shl " + of("i32") +
                                  " %X.low, splat (i32 16)\n%X.wide = bitcast " + of("i32") + " %X.high to " + of("float");
      string sum = kind == MFMA ? "<4 x float>" : "<8 x float>";
      string rest = ", " + sum + " %c" + (kind == MFMA ? ", i32 %x, i32 %y, i32 %z" : "");
      text += collective(name, kind, of(is_f16 ? "half" : "i16"), of("float"), sum, widen, rest);
    }
  return text;
}

// The kernel's IR for this processor, with a function `start` that takes its parameters from an array.
static string retargeted(string ir, const string& name, unsigned parameters) {
  for (auto line : {"target triple", "declare", "@scratch =", "  fence"})
    replace(ir, string("\n") + line, string("\n;") + line);
  for (auto word : {", addrspace(5)", " addrspace(5)", " addrspace(3)", " addrspace(1)", "protected amdgpu_kernel "})
    replace(ir, word, "");
  replace(ir, "@llvm.amdgcn.", "@amdgcn.");
  replace(ir, "@scratch", address(shared));
  string start = "define void @start(ptr %all) {\n", list;
  for (unsigned at = 0; at < parameters; at++) {
    string n = std::to_string(at), type = ir.find("align 64 %b" + n) != string::npos ? "ptr" : "i64";
    start += "%p" + n + " = getelementptr i64, ptr %all, i64 " + n + "\n%v" + n + " = load " + type + ", ptr %p" + n + "\n";
    list += (at ? ", " : "") + type + " %v" + n;
  }
  return ir + intrinsics() + start + "call void @" + name + "(" + list + ")\nret void\n}\n";
}

static void* compile(const string& ir) {
  static std::once_flag once;
  std::call_once(once, [] {
    for (string target : {"X86", "AArch64"})
      for (string part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter"})
        if (void* start = dlsym(RTLD_NEXT, ("LLVMInitialize" + target + part).c_str())) ((void (*)())start)();
  });
  constexpr int OPTIMIZE_LESS = 1, RELOCATE_PIC = 2, OBJECT = 1;
  void *context = LLVMContextCreate(), *module, *target, *object, *jit, *start = nullptr;
  char *triple = LLVMGetDefaultTargetTriple(), *message;
  if (LLVMParseIRInContext(context, LLVMCreateMemoryBufferWithMemoryRangeCopy(ir.data(), ir.size(), ""), &module, &message) ||
      LLVMGetTargetFromTriple(triple, &target, &message))
    return complain(message), nullptr;
  void* machine =
      LLVMCreateTargetMachine(target, triple, LLVMGetHostCPUName(), LLVMGetHostCPUFeatures(), OPTIMIZE_LESS, RELOCATE_PIC, 0);
  bool failed = LLVMRunPasses(module, "globaldce,function(sroa,early-cse)", machine, LLVMCreatePassBuilderOptions()) ||
                LLVMTargetMachineEmitToMemoryBuffer(machine, module, OBJECT, &message, &object) ||
                LLVMOrcCreateLLJIT(&jit, nullptr) ||
                LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), object) ||
                LLVMOrcLLJITLookup(jit, &start, "start");
  LLVMContextDispose(context);
  return failed ? nullptr : start;
}

// Where a dynamic symbol lies once the segments are loaded, if that is in one with these permissions.
static const char* find(const string& file, const string& name, unsigned permissions, uint64_t* loaded_at = nullptr) {
  auto header = (const Elf64_Ehdr*)file.data();
  auto sections = (const Elf64_Shdr*)&file[header->e_shoff];
  auto segments = (const Elf64_Phdr*)&file[header->e_phoff];
  for (auto table = sections; table < sections + header->e_shnum; table++)
    for (size_t at = 0; table->sh_type == SHT_DYNSYM && at < table->sh_size; at += table->sh_entsize) {
      auto symbol = (const Elf64_Sym*)&file[table->sh_offset + at];
      if (name != &file[sections[table->sh_link].sh_offset + symbol->st_name]) continue;
      if (loaded_at) *loaded_at = symbol->st_value;
      for (auto segment = segments; segment < segments + header->e_phnum; segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags == permissions && symbol->st_value >= segment->p_vaddr &&
            symbol->st_value + symbol->st_size <= segment->p_vaddr + segment->p_filesz)
          return &file[segment->p_offset + symbol->st_value - segment->p_vaddr];
    }
  return nullptr;
}

// As in the table "Code Object V3 Kernel Descriptor" of LLVM's "User Guide for AMDGPU Backend".
struct Descriptor {
  uint32_t shared_bytes, private_bytes, parameter_bytes, reserved;
  int64_t distance_to_code;
  char resources[32];
  uint16_t properties;
};
constexpr uint16_t HAS_WAVEFRONTS_OF_32 = 1 << 10;

hipFunction_t compile_for_host(const string& file, const string& name) {
  uint64_t descriptor_at, code_at;
  auto descriptor = (const Descriptor*)find(file, name + ".kd", PF_R, &descriptor_at);
  const char* source = find(file, "source", PF_R);
  if (!source) return complain("the code object was not compiled through the mock"), nullptr;
  if (!descriptor || !find(file, name, PF_R | PF_X, &code_at) || descriptor_at % 64 || code_at % 256 ||
      descriptor_at + descriptor->distance_to_code != code_at || descriptor->shared_bytes)
    return complain("the descriptor of " + name + " does not lead to its code"), nullptr;
  if (descriptor->private_bytes) complain(name + " spills registers");
  const char* const SIZE = "flat-work-group-size\"=\"";
  unsigned parameters = descriptor->parameter_bytes / 8, threads = atoi(strstr(source, SIZE) + strlen(SIZE));
  if (parameters > MOST_PARAMETERS) return complain(name + " has too many parameters"), nullptr;
  void* start = compile(retargeted(string("\n") + source, name, parameters));
  unsigned wavefront = descriptor->properties & HAS_WAVEFRONTS_OF_32 ? 32 : 64;
  return start ? new ihipModuleSymbol_t{start, parameters, threads, wavefront} : nullptr;
}
