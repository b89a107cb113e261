/* The part of the bare-metal library that means something without the board: types, printing and caches. */
#ifndef KERNWAY_STANDALONE_H
#define KERNWAY_STANDALONE_H

#include <stdint.h>
#include <stdio.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef intptr_t INTPTR;
typedef uintptr_t UINTPTR;

#define xil_printf printf
static inline void print(const char *text) { fputs(text, stdout); }

static inline void Xil_DCacheEnable(void) {}
static inline void Xil_DCacheDisable(void) {}
static inline void Xil_ICacheEnable(void) {}
static inline void Xil_ICacheDisable(void) {}
static inline void Xil_DCacheFlush(void) {}
#define Xil_DCacheFlushRange(address, bytes) ((void)(address), (void)(bytes))
#define Xil_DCacheInvalidateRange(address, bytes) ((void)(address), (void)(bytes))

#endif
