// Google's Go client on a tour of the API; test_official_clients.py holds what it must print.
package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func set(value []byte) *bigtable.Mutation {
	mutation := bigtable.NewMutation()
	mutation.Set("f", "q", bigtable.ServerTime, value)
	return mutation
}

type token string

func (t token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(t)}, nil
}

func (token) RequireTransportSecurity() bool { return true }

func connect() *grpc.ClientConn {
	// The client needs each row in one message, and the connection that it makes for an emulator accepts 4 MiB.
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(300 << 20)),
	}
	if ca := os.Getenv("TOUR_CA"); ca != "" {
		options = append(options,
			grpc.WithTransportCredentials(must(credentials.NewClientTLSFromFile(ca, ""))),
			grpc.WithPerRPCCredentials(token(os.Getenv("TOUR_TOKEN"))),
			grpc.WithDefaultCallOptions(grpc.UseCompressor(gzip.Name)))
	}
	return must(grpc.NewClient(os.Getenv("BIGTABLE_EMULATOR_HOST"), options...))
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	instance := os.Args[1]
	connection := option.WithGRPCConn(connect())
	check(must(bigtable.NewAdminClient(ctx, "tour", instance, connection)).CreateTableFromConf(ctx, &bigtable.TableConf{
		TableID:        "tour",
		SplitKeys:      []string{"g", "n", "t"},
		ColumnFamilies: map[string]bigtable.Family{"f": {GCPolicy: bigtable.NoGcPolicy()}},
	}))
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}
	table := must(bigtable.NewClientWithConfig(ctx, "tour", instance, config, connection)).Open("tour")

	large := make([]byte, 10<<20)
	for i := range large {
		large[i] = byte(i % 251)
	}
	check(table.Apply(ctx, "m-large", set(large)))

	var keys []string
	var mutations []*bigtable.Mutation
	for i := range 1000 {
		keys = append(keys, fmt.Sprintf("%c%04d", 'a'+i%26, i))
		mutations = append(mutations, set(fmt.Appendf(nil, "v%d", i)))
	}
	for _, err := range must(table.ApplyBulk(ctx, keys, mutations)) {
		check(err)
	}

	increment := func(amount int64) uint64 {
		rule := bigtable.NewReadModifyWrite()
		rule.Increment("f", "q", amount)
		return binary.BigEndian.Uint64(must(table.ApplyReadModifyWrite(ctx, "z-counter", rule))["f"][0].Value)
	}
	increment(5)
	fmt.Println("counter", increment(7))

	var filtered []string
	check(table.ReadRows(ctx, bigtable.InfiniteRange(""), func(row bigtable.Row) bool {
		filtered = append(filtered, row.Key())
		return true
	}, bigtable.RowFilter(bigtable.ValueFilter("v99[0-2]")), bigtable.ReverseScan()))
	slices.Reverse(filtered)
	fmt.Println("filtered", strings.Join(filtered, ","))

	check(table.ReadRows(ctx, bigtable.InfiniteRange(""), func(row bigtable.Row) bool {
		fmt.Println("cancelled after", row.Key())
		return false
	}))

	count, digest := 0, sha256.New()
	check(table.ReadRows(ctx, bigtable.InfiniteRange(""), func(row bigtable.Row) bool {
		count++
		digest.Write([]byte(row.Key()))
		digest.Write(row["f"][0].Value)
		return true
	}))
	fmt.Printf("scanned %d %x\n", count, digest.Sum(nil))
	fmt.Println("samples", strings.Join(must(table.SampleRowKeys(ctx)), ","))
}
