package column

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
)

func (b *Builder) putIP(s []byte) error {
	if b.Type.Kind == IPv4 {
		if address, ok := dottedQuad(s); ok {
			b.putWord(uint64(address))
			return nil
		}
	}

	addr, err := netip.ParseAddr(view(s))
	if err != nil || addr.Zone() != "" {
		return b.refuse(s, "is not an IP address")
	}
	return b.putAddress(s, addr)
}

// spellsAddress reports whether bytes are the text of an address.
func spellsAddress(s []byte) bool {
	if len(bytes.Trim(s, "0123456789abcdefABCDEF.:")) > 0 {
		return false // without the error that the parser would allocate
	}
	_, err := netip.ParseAddr(view(s))
	return err == nil
}

func (b *Builder) putIPNumber(s []byte) error {
	v, ok := wholeNumber(s)
	if !ok || v < 0 || v > math.MaxUint32 || b.InVariant() {
		return b.refuse(s, "is a number, but none from 0 to 4294967295, as IPv4 needs")
	}
	b.putWord(uint64(v))
	return nil
}

// putAddress appends an address that was read from s.
func (b *Builder) putAddress(s []byte, addr netip.Addr) error {
	switch {
	case b.Type.Kind == IPv6:
		v := addr.As16()
		b.putBytes(v[:])
	case addr.Unmap().Is4():
		v := addr.As4()
		b.putWord(uint64(binary.BigEndian.Uint32(v[:])))
	default:
		return b.refuse(s, "is an IPv6 address, but the type is IPv4")
	}
	return nil
}

// dottedQuad reads an IPv4 address of at least eight bytes. It has no branch on the length of a
// part, which varies too much to be predicted, and so takes a third of the time of netip.
func dottedQuad(s []byte) (address uint32, ok bool) {
	if len(s) < 8 || len(s) > 15 {
		return 0, false
	}

	// The text is held in two words, with a dot behind it so that every part ends in one.
	low := binary.LittleEndian.Uint64(s)
	high := (binary.LittleEndian.Uint64(s[len(s)-8:])>>8 | '.'<<56) >> (8 * uint(15-len(s)) & 63)

	var wrong, used uint32
	for range 4 {
		values := uint32(low) ^ 0x30303030
		notDigits := (values&0x7F7F7F7F + 0x76767676 | values) & 0x80808080
		length := uint32(bits.TrailingZeros32(notDigits|1<<31)) / 8 // at most 3

		aligned := values << (8 * (3 - length) & 31)
		part := aligned&0xFF*100 + aligned>>8&0xFF*10 + aligned>>16&0xFF
		least := uint32(0x640A0001) >> (8 * length & 31) & 0xFF // 1, 0, 10 or 100: no empty part, no zero in front
		wrong |= (aligned>>24 ^ '.' ^ 0x30) | part>>8 | (part-least)>>31
		address = address<<8 | part

		shift := 8 * (length + 1) & 63
		low = low>>shift | high<<((64-shift)&63)
		high >>= shift
		used += length + 1
	}
	return address, wrong == 0 && used == uint32(len(s))+1
}
