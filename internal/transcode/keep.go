package transcode

import "chsink/source"

// Keeps says whether one row of a message is wanted in a table, on the shard where it belongs.
// index is the row's value for meta: index.
type Keeps func(m *source.Message, table, shard, index int) bool

// KeepOnly has the decoder's blocks hold only the wanted rows. Its tallies still count all.
func (d *Decoder) KeepOnly(keeps Keeps) {
	for table, row := range d.tables {
		row.KeepOnly(func(m *source.Message, shard, index int) bool { return keeps(m, table, shard, index) })
	}
}
