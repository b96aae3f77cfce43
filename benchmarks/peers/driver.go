// Makes the requests that piped.py sends through Google's Go client. Its arguments are a table and a family.
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/bigtable"
)

const (
	get   = 0
	put   = 1
	batch = 3
)

type row [][]byte

type entry struct {
	number int64
	rows   []row
}

type driver struct {
	table  *bigtable.Table
	family string
}

// The other clients return only the newest version unless asked for more.
var newest = bigtable.RowFilter(bigtable.LatestNFilter(1))

func main() {
	if len(os.Args) != 3 || os.Getenv("BIGTABLE_EMULATOR_HOST") == "" {
		log.Fatal("usage: BIGTABLE_EMULATOR_HOST=ADDRESS driver TABLE FAMILY")
	}
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}
	client, err := bigtable.NewClientWithConfig(context.Background(), "local", "local", config)
	check(err)
	d := driver{client.Open(os.Args[1]), os.Args[2]}
	in, out := bufio.NewReaderSize(os.Stdin, 1<<16), bufio.NewWriterSize(os.Stdout, 1<<16)
	for {
		callers, requests := read(in)
		started := time.Now()
		answers := d.share(requests, callers)
		write(out, time.Since(started), answers)
	}
}

func (d driver) share(requests []entry, callers int64) []entry {
	answers := make([]entry, len(requests))
	var taken atomic.Int64
	var group sync.WaitGroup
	for range callers {
		group.Add(1)
		go func() {
			defer group.Done()
			for i := taken.Add(1) - 1; i < int64(len(requests)); i = taken.Add(1) - 1 {
				started := time.Now()
				rows := d.perform(requests[i])
				answers[i] = entry{int64(time.Since(started)), rows}
			}
		}()
	}
	group.Wait()
	return answers
}

func (d driver) perform(request entry) []row {
	ctx, first := context.Background(), request.rows[0]
	switch request.number {
	case get:
		found, err := d.table.ReadRow(ctx, string(first[0]), newest)
		check(err)
		if found != nil {
			return []row{d.plain(found)}
		}
	case put:
		check(d.table.Apply(ctx, string(first[0]), d.mutation(first)))
	case batch:
		// Loading is not timed, and a message to an emulator may hold only 4 MiB.
		for start := 0; start < len(request.rows); start += 1000 {
			var keys []string
			var mutations []*bigtable.Mutation
			for _, each := range request.rows[start:min(start+1000, len(request.rows))] {
				keys, mutations = append(keys, string(each[0])), append(mutations, d.mutation(each))
			}
			failures, err := d.table.ApplyBulk(ctx, keys, mutations)
			check(errors.Join(append(failures, err)...))
		}
	default:
		log.Fatalf("unknown request %d", request.number)
	}
	return nil
}

func (d driver) mutation(written row) *bigtable.Mutation {
	mutation := bigtable.NewMutation()
	for i := 1; i < len(written); i += 2 {
		mutation.Set(d.family, string(written[i]), bigtable.Now(), written[i+1])
	}
	return mutation
}

func (d driver) plain(found bigtable.Row) row {
	result := row{[]byte(found.Key())}
	for _, cell := range found[d.family] {
		result = append(result, []byte(cell.Column[len(d.family)+1:]), cell.Value)
	}
	return result
}

func read(in io.Reader) (int64, []entry) {
	callers := readNumber[int64](in)
	entries := make([]entry, readNumber[int32](in))
	for i := range entries {
		kind := readNumber[int64](in)
		rows := make([]row, readNumber[int32](in))
		for j := range rows {
			rows[j] = make(row, readNumber[int32](in))
			for k := range rows[j] {
				rows[j][k] = make([]byte, readNumber[int32](in))
				_, err := io.ReadFull(in, rows[j][k])
				check(err)
			}
		}
		entries[i] = entry{kind, rows}
	}
	return callers, entries
}

func readNumber[T int32 | int64](in io.Reader) (number T) {
	check(binary.Read(in, binary.BigEndian, &number))
	return number
}

// A bufio.Writer keeps its first error for Flush.
func write(out *bufio.Writer, took time.Duration, entries []entry) {
	number := func(value any) { binary.Write(out, binary.BigEndian, value) }
	number(int64(took))
	number(int32(len(entries)))
	for _, answer := range entries {
		number(answer.number)
		number(int32(len(answer.rows)))
		for _, each := range answer.rows {
			number(int32(len(each)))
			for _, part := range each {
				number(int32(len(part)))
				out.Write(part)
			}
		}
	}
	check(out.Flush())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
