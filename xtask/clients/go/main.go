// Runs commands from stdin on Sarama, kafka-go or franz-go.
//
// Usage: driver sarama|kafka-go|franz-go ADDRESS. `conformance::drivers` defines the commands.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"iter"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

type settings = map[string]string

// A library does as it is told, and ends the process at the first error.
type library interface {
	// write sends all the waves with one producer, each once the last has been acknowledged.
	write(topic string, with settings, waves iter.Seq[[]record]) (offsets []int64)
	read(topic string, count int)
	lookup(topic string, at time.Time) int64
	create(topic string, partitions int, with settings)
	remove(topic string)
	topics() []string
	// login reports whether the broker took the credentials, and then a record.
	login(topic, address string, with settings) bool
	// consume stays in the group until the context ends.
	consume(ctx context.Context, who member, topic string, with settings) error
}

type transactional interface {
	transact(id, topic string, steps []string)
}

var input = bufio.NewReader(os.Stdin)

func main() {
	address := os.Args[2]
	client := map[string]library{
		"sarama": saramaLibrary{address}, "kafka-go": kafkaGo{address}, "franz-go": franzGo{address},
	}[os.Args[1]]
	leave := map[string]func(){}
	for {
		line, err := input.ReadString('\n')
		if err != nil {
			return
		}
		words := strings.Fields(line)
		switch command, name, rest := words[0], words[1], words[2:]; command {
		case "write":
			for _, offset := range client.write(name, settingsOf(rest), wavesFromInput) {
				fmt.Println(offset)
			}
		case "read":
			client.read(name, number(rest[0]))
		case "lookup":
			fmt.Println(client.lookup(name, time.UnixMilli(int64(number(rest[0])))))
		case "create":
			client.create(name, number(rest[0]), settingsOf(rest[1:]))
		case "delete":
			client.remove(name)
		case "list":
			for _, topic := range slices.Sorted(slices.Values(client.topics())) {
				if strings.HasPrefix(topic, name) {
					fmt.Println(topic)
				}
			}
		case "login":
			if client.login(name, rest[0], settingsOf(rest[1:])) {
				fmt.Println("written")
			} else {
				fmt.Println("refused")
			}
		case "join":
			leave[name+" "+rest[0]] = member{rest[0], rest[1]}.join(client, rest[2], settingsOf(rest[3:]))
		case "leave":
			leave[name+" "+rest[0]]()
		case "transact":
			client.(transactional).transact(name, rest[0], rest[1:])
		default:
			log.Fatalf("unknown command %q", line)
		}
		fmt.Println(".")
	}
}

// pause ends the reply, and waits for the next line.
func pause() {
	fmt.Println(".")
	must(input.ReadString('\n'))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(text string) int {
	return must(strconv.Atoi(text))
}

// setMillis leaves the library's default in place if the key is not given.
func setMillis(field *time.Duration, with settings, key string) {
	if text, found := with[key]; found {
		*field = time.Duration(number(text)) * time.Millisecond
	}
}

func settingsOf(words []string) settings {
	all := settings{}
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		all[key] = value
	}
	return all
}

func acksOf(with settings) int {
	if acks := with["acks"]; acks == "0" || acks == "1" {
		return number(acks)
	}
	return -1
}

func tlsOf(with settings) *tls.Config {
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(must(os.ReadFile(with["ssl.ca.location"])))
	return &tls.Config{RootCAs: authorities}
}
