// Records as lines of text.

package main

import (
	"fmt"
	"strings"
	"time"
)

const null = "NULL"

type header struct{ key, value string }

type record struct {
	// Zero for now.
	time       time.Time
	key, value []byte
	headers    []header
}

func wavesFromInput(yield func([]record) bool) {
	var records []record
	for {
		line := strings.TrimSuffix(must(input.ReadString('\n')), "\n")
		if line == "." || line == "flush" {
			if (len(records) > 0 && !yield(records)) || line == "." {
				return
			}
			records = nil
			continue
		}
		fields := strings.Split(line, "\t")
		next := record{key: bytesOf(fields[1]), value: bytesOf(fields[2])}
		if fields[0] != "" {
			next.time = time.UnixMilli(int64(number(fields[0])))
		}
		for pair := range strings.SplitSeq(fields[3], ",") {
			if key, value, found := strings.Cut(pair, "="); found {
				next.headers = append(next.headers, header{key, value})
			}
		}
		records = append(records, next)
	}
}

// Sarama and kafka-go do not tell the type of a timestamp.
func (r record) print(offset int64) {
	var headers []string
	for _, each := range r.headers {
		headers = append(headers, each.key+"="+each.value)
	}
	fmt.Printf("%d\t?\t%d\t%s\t%s\t%s\n",
		offset, r.time.UnixMilli(), textOf(r.key), textOf(r.value), strings.Join(headers, ","))
}

func bytesOf(text string) []byte {
	if text == null {
		return nil
	}
	return []byte(text)
}

func textOf(bytes []byte) string {
	if bytes == nil {
		return null
	}
	return string(bytes)
}
