package column

import (
	"bytes"
	"encoding/binary"
)

func (b *Builder) putUUID(s []byte) error {
	digits := s
	switch {
	case len(s) == 38 && s[0] == '{' && s[37] == '}':
		digits = s[1:37]
	case len(s) == 45 && bytes.EqualFold(s[:9], []byte("urn:uuid:")):
		digits = s[9:]
	}

	var first, second, third, fourth uint64 // eight digits each
	if d := digits; len(d) == 36 && d[8] == '-' && d[13] == '-' && d[18] == '-' && d[23] == '-' {
		first, second = eightBytes(d), fourAndFour(d[9:])
		third, fourth = fourAndFour(d[19:]), eightBytes(d[28:])
	} else if len(d) == 32 {
		first, second = eightBytes(d), eightBytes(d[8:])
		third, fourth = eightBytes(d[16:]), eightBytes(d[24:])
	}
	if notHex(first)|notHex(second)|notHex(third)|notHex(fourth) != 0 {
		return b.refuse(s, "is not a UUID of 32 hexadecimal digits")
	}

	b.putUUIDHalves(fromHex(first)<<32|fromHex(second), fromHex(third)<<32|fromHex(fourth))
	return nil
}

// putUUIDHalves appends each half as a little-endian number, as the server keeps it.
func (b *Builder) putUUIDHalves(high, low uint64) {
	start := len(b.data)
	b.data = binary.LittleEndian.AppendUint64(b.data, high)
	b.data = binary.LittleEndian.AppendUint64(b.data, low)
	b.finish(start)
}

func eightBytes(s []byte) uint64 { return binary.BigEndian.Uint64(s) }

// fourAndFour joins the two groups of four digits around a hyphen.
func fourAndFour(s []byte) uint64 {
	return uint64(binary.BigEndian.Uint32(s))<<32 | uint64(binary.BigEndian.Uint32(s[5:]))
}

const eachByte = 0x0101010101010101

// notHex is zero if all eight bytes are hexadecimal digits. Adding 0x80-c sets a
// byte's top bit if it is c or more.
func notHex(w uint64) uint64 {
	lower := w | 0x20*eachByte
	digit := (w + (0x80-'0')*eachByte) &^ (w + (0x7F-'9')*eachByte)
	letter := (lower + (0x80-'a')*eachByte) &^ (lower + (0x7F-'f')*eachByte)
	return (w | ^(digit | letter)) & (0x80 * eachByte)
}

// fromHex reads eight digits, the first in the highest byte. Only letters have bit 6.
func fromHex(w uint64) uint64 {
	w = w&(0x0F*eachByte) + 9*(w>>6&eachByte)
	w = (w>>4 | w) & 0x00FF00FF00FF00FF
	w = (w>>8 | w) & 0x0000FFFF0000FFFF
	return (w>>16 | w) & 0xFFFFFFFF
}
