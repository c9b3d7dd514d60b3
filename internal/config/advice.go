package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"chsink/internal/spelling"
)

// reference is the page that has every key.
const reference = "docs/configuration.md"

// adviseOnKey gives the remedy for a key that the struct typ does not have.
func (d drivers) adviseOnKey(typ reflect.Type, key string) string {
	valid := d.validKeys(typ)
	if outer, inner, isDotted := strings.Cut(key, "."); isDotted && slices.Contains(d.homesOf(inner, typ, ""), outer) {
		return fmt.Sprintf("write it nested, like %s: {%s: ...}", outer, inner)
	}
	if meant, found := spelling.NearMiss(key, valid); found {
		return fmt.Sprintf("did you mean %q?", meant)
	}

	// A home within this section is more likely meant than one elsewhere.
	homes := d.homesOf(key, typ, "")
	if len(homes) == 0 {
		homes = d.homesOf(key, reflect.TypeFor[Config](), "")
	}
	switch {
	case len(homes) > 0:
		return "it belongs " + describeHomes(homes)
	case len(valid) > spelling.MostListed:
		return reference + " lists the keys"
	}
	return "valid here: " + strings.Join(valid, ", ")
}

// homesOf lists the sections that have a key, within a value of type typ at path.
func (d drivers) homesOf(key string, typ reflect.Type, path string) []string {
	switch kind := typ.Kind(); {
	case kind == reflect.Pointer:
		return d.homesOf(key, typ.Elem(), path)
	case isScalar(typ):
		return nil
	case kind == reflect.Slice:
		return d.homesOf(key, typ.Elem(), path+"[]")
	case kind == reflect.Map:
		return d.homesOf(key, typ.Elem(), path+".NAME")
	}

	var homes []string
	if slices.Contains(d.validKeys(typ), key) {
		homes = append(homes, path)
	}
	for name, field := range fieldsOf(typ) {
		homes = append(homes, d.homesOf(key, field.Type, joinPath(path, name))...)
	}
	for _, own := range d.keys[typ] {
		homes = append(homes, d.homesOf(key, own.field.Type, joinPath(path, own.name))...)
	}
	return homes
}

func describeHomes(homes []string) string {
	var places []string
	for _, home := range homes {
		list, isEntry := strings.CutSuffix(home, "[]")
		switch {
		case home == "":
			places = append(places, "at the top level")
		case isEntry:
			places = append(places, "in an entry of "+list)
		default:
			places = append(places, "under "+home)
		}
	}
	return strings.Join(slices.Compact(places), ", or ")
}

// adviseOnSection gives the remedy for a value that stands where the keys of the struct typ belong.
func (d drivers) adviseOnSection(typ reflect.Type) string {
	if typ == reflect.TypeFor[RateLimit]() {
		return "must say what it counts in a second, like rate_limit: {rows: 5000} or rate_limit: {bytes: 10MiB}"
	}
	return "must hold keys and values; valid here: " + strings.Join(d.validKeys(typ), ", ")
}
