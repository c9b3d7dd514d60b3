//go:build !purego

#include "textflag.h"

// REPEAT fills a register with one byte.
#define REPEAT(word, to) \
	MOVL   $word, AX \
	MOVQ   AX, to    \
	PSHUFD $0, to, to

// MARK finds the marks of 16 bytes.
#define MARK(from, to) \
	MOVOU    from, X0 \
	MOVO     X0, X1   \
	PXOR     X4, X0   \
	PCMPEQB  X6, X1   \
	PMAXUB   X5, X0   \
	PCMPEQB  X5, X0   \
	POR      X1, X0   \
	PMOVMSKB X0, to

// func mark(out, text []byte)
TEXT ·mark(SB), NOSPLIT, $0-48
	MOVQ out_base+0(FP), DI
	MOVQ text_base+24(FP), SI
	MOVQ text_len+32(FP), CX
	SHRQ $5, CX
	JZ   done
	REPEAT(0x02020202, X4)
	REPEAT(0x20202020, X5)
	REPEAT(0x5c5c5c5c, X6)

step:
	PREFETCHT0 1024(SI) // the next messages, which another core has unpacked
	MARK((SI), AX)
	MARK(16(SI), BX)
	SHLL $16, BX
	ORL  BX, AX
	MOVL AX, (DI)
	ADDQ $32, SI
	ADDQ $4, DI
	DECQ CX
	JNZ  step

done:
	RET
