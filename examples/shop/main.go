// Command shop writes made-up orders to the database shop until it is stopped.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/shop"
)

func main() {
	uri := flag.String("mongo-uri", "mongodb://localhost:27017/?directConnection=true", "MongoDB's URI")
	interval := flag.Duration("interval", 300*time.Millisecond, "the time between writes")
	flag.Parse()
	if err := run(*uri, *interval); err != nil {
		log.Fatal(err)
	}
}

func run(uri string, interval time.Duration) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		return err
	}
	return shop.Trade(ctx, client.Database("shop"), max(interval, time.Millisecond))
}
