package avrobson

import (
	"encoding/binary"
	"math"
	"math/big"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// wholeNumber takes doubles too, as JavaScript's drivers store a large whole number as one.
func wholeNumber(v bsoncore.Value) (int64, bool) {
	if f, isDouble := v.DoubleOK(); isDouble {
		return int64(f), f == math.Trunc(f) && math.Abs(f) < 1<<63
	}
	return v.AsInt64OK()
}

func (n *node) appendInteger(dst []byte, v bsoncore.Value) ([]byte, bool) {
	number, fits := wholeNumber(v)
	if millis, isDate := v.DateTimeOK(); isDate {
		number, fits = n.unitsOf(millis)
	}
	return AppendLong(dst, number), fits && (n.kind == int64Kind || number == int64(int32(number)))
}

// unitsOf returns a date in the units of a logical type.
func (n *node) unitsOf(millis int64) (int64, bool) {
	const day = 24 * 60 * 60 * 1000
	times := func(factor int64) (int64, bool) { return millis * factor, millis*factor/factor == millis }
	switch strings.TrimPrefix(n.logical, "local-") {
	case "date":
		return millis / day, millis%day == 0
	case "timestamp-millis":
		return millis, true
	case "timestamp-micros":
		return times(1e3)
	case "timestamp-nanos":
		return times(1e6)
	}
	return 0, false
}

func (n *node) appendFloat(dst []byte, v bsoncore.Value) ([]byte, bool) {
	f, fits := v.DoubleOK()
	if !fits {
		whole, isInteger := v.AsInt64OK()
		f = float64(whole)
		fits = isInteger && f < 1<<63 && int64(f) == whole
	}
	if n.kind == float64Kind {
		return binary.LittleEndian.AppendUint64(dst, math.Float64bits(f)), fits
	}
	exact := float64(float32(f)) == f || math.IsNaN(f)
	return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(f))), fits && exact
}

// appendDecimal appends the number of units of the type's scale, in two's complement.
func (n *node) appendDecimal(dst []byte, v bsoncore.Value) ([]byte, bool) {
	digits, exponent, ok := digitsOf(v)
	if !ok {
		return dst, false
	}
	power := func(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }
	if shift := exponent + n.scale; shift >= 0 {
		digits.Mul(digits, power(shift))
	} else if _, rest := digits.QuoRem(digits, power(-shift), new(big.Int)); rest.Sign() != 0 {
		return dst, false
	}
	if digits.CmpAbs(power(n.precision)) >= 0 {
		return dst, false
	}
	size := n.size // a schema's precision fits in its size
	if n.kind == bytesKind {
		size = digits.BitLen()/8 + 1
		dst = AppendLong(dst, int64(size))
	}
	if digits.Sign() < 0 {
		digits.Add(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	return append(dst, digits.FillBytes(make([]byte, size))...), true
}

func digitsOf(v bsoncore.Value) (digits *big.Int, exponent int, ok bool) {
	if high, low, isDecimal := v.Decimal128OK(); isDecimal {
		digits, exponent, err := bson.NewDecimal128(high, low).BigInt()
		return digits, exponent, err == nil
	}
	whole, ok := wholeNumber(v)
	return big.NewInt(whole), 0, ok
}
