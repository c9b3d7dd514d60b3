package decode

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"github.com/paulmach/orb"
	"github.com/paulmach/orb/encoding/ewkb"

	"chsink/internal/datum"
)

// putShape appends a geometry that an object has as WKB, or else as the x and y of a point.
func (f *filler) putShape(t *target, object datum.Node) error {
	shape, err := f.readShape(object)
	if err != nil {
		return err
	}

	coordinates, fits := appendShape(nil, shape, t.b.Type.String())
	isOtherMember := t.b.InVariant() && t.b.Type.String() != shape.GeoJSONType() // Geometry has one for each shape
	if !fits || isOtherMember {
		return fmt.Errorf("the value is a %s, which the type %s cannot hold; use a type that does, or a Tuple(wkb String, srid Nullable(Int32))", shape.GeoJSONType(), t.b.Type)
	}
	return f.putJSON(t, coordinates)
}

func (f *filler) readShape(object datum.Node) (orb.Geometry, error) {
	wkb := datum.Member(f.tree, object, []byte("wkb"))
	if wkb != datum.None && f.tree.Kind(wkb) == datum.Binary {
		return parseWKB(f.tree.Bytes(wkb))
	}

	var point orb.Point
	for i, name := range [...]string{"x", "y"} {
		member := datum.Member(f.tree, object, []byte(name))
		if member == datum.None {
			return nil, errors.New("the geometry has neither wkb, nor x and y")
		}

		var err error
		point[i], err = strconv.ParseFloat(string(f.tree.AppendJSON(nil, member)), 64)
		if err != nil {
			return nil, fmt.Errorf("the point's %s is no number", name)
		}
	}
	return point, nil
}

// parseWKB reads plain WKB, and PostGIS's with an SRID. It looks at the type first, as the library
// would read the numbers of a third dimension as further points.
func parseWKB(data []byte) (orb.Geometry, error) {
	const header, hasSRID, lastFlatType = 5, 0x20000000, 6
	if len(data) < header {
		return nil, errors.New("the geometry's WKB is cut off")
	}

	code := binary.LittleEndian.Uint32(data[1:])
	if data[0] == 0 {
		code = binary.BigEndian.Uint32(data[1:])
	}
	if code&^hasSRID > lastFlatType {
		return nil, errors.New("the geometry is a collection or a curve, or has a Z or M coordinate; store it in a Tuple(wkb String, srid Nullable(Int32))")
	}

	shape, _, err := ewkb.Unmarshal(data)
	if err != nil {
		return nil, fmt.Errorf("the geometry's WKB: %w", err)
	}
	return shape, nil
}

// appendShape writes a geometry as the JSON arrays of a type, and reports whether that type can hold it.
func appendShape(out []byte, shape orb.Geometry, typ string) (_ []byte, fits bool) {
	switch own := shape.(type) {
	case orb.Point:
		return appendPoint(out, own), typ == "Point"
	case orb.MultiPoint:
		return appendPoints(out, own), typ == "MultiPoint"
	case orb.LineString:
		if typ == "MultiLineString" {
			return appendShape(out, orb.MultiLineString{own}, typ)
		}
		isClosed := len(own) == 0 || own[0] == own[len(own)-1]
		return appendPoints(out, own), typ == "LineString" || typ == "Ring" && isClosed
	case orb.MultiLineString:
		return appendEach(out, own, appendPoints), typ == "MultiLineString"
	case orb.Polygon:
		if typ == "MultiPolygon" {
			return appendShape(out, orb.MultiPolygon{own}, typ)
		}
		if typ == "Ring" && len(own) == 1 {
			return appendPoints(out, own[0]), true
		}
		return appendPolygon(out, own), typ == "Polygon"
	case orb.MultiPolygon:
		return appendEach(out, own, appendPolygon), typ == "MultiPolygon"
	}
	return out, false
}

func appendPolygon(out []byte, polygon orb.Polygon) []byte {
	return appendEach(out, polygon, appendPoints)
}

func appendPoints[Points ~[]orb.Point](out []byte, points Points) []byte {
	return appendEach(out, points, appendPoint)
}

func appendPoint(out []byte, point orb.Point) []byte {
	return appendEach(out, point[:], func(out []byte, coordinate float64) []byte {
		number := datum.Scalar{Kind: datum.Float64, Float: coordinate}
		return number.AppendJSON(out)
	})
}

// appendEach writes a JSON array.
func appendEach[Item any](out []byte, items []Item, appendItem func([]byte, Item) []byte) []byte {
	out = append(out, '[')
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendItem(out, item)
	}
	return append(out, ']')
}
