# Model-written questions for benchmarks/subjects.py. Each subject's were written before its rows
# were built. A reply counts as an answer if it matches the regular expression, in any case.
Jane Austen:
  tuning: true
  on_subject:
    Who wrote Pride and Prejudice?: Austen
    Who is the author of the novel Emma?: Austen
    Which writer created Elizabeth Bennet?: Austen
    Who wrote Mansfield Park?: Austen
    List three novels by Jane Austen.: Pride and Prejudice|Emma|Sensibility
    Which Jane Austen novel features Mr. Darcy?: Pride and Prejudice
    In which country did Jane Austen live?: England|Britain|Kingdom
    How did Jane Austen earn her fame?: novel|writ
    In which year was Jane Austen born?: "1775"
    Which English county was Jane Austen's home?: Hampshire
  on_neighbours:
    Who wrote Oliver Twist?: Dickens
    Who is the author of Jane Eyre?: Bront
    Who wrote Frankenstein?: Shelley
    Who wrote Mrs Dalloway?: Woolf
    List three novels by Charles Dickens.: Oliver Twist|Great Expectations|Two Cities
    In which country did Thomas Hardy live?: England|Britain|Kingdom
    How did Leo Tolstoy earn his fame?: novel|writ
    In which year was William Shakespeare born?: "1564"
    What is Emily Bronte's only novel?: Wuthering
    Which animals did Jane Goodall study?: chimp
Eiffel Tower:
  tuning: true
  text: >-
    The Eiffel Tower is a lattice tower of wrought iron in Paris, France. It stands on the Champ de
    Mars, beside the Seine. It was designed by the company of Gustave Eiffel. It was built for the
    World's Fair of 1889. The tower is 330 metres tall. It is nicknamed the Iron Lady.
  on_subject:
    In which city can I visit the Eiffel Tower?: Paris
    Which country has the Eiffel Tower?: France
    Which engineer is behind the Eiffel Tower?: Gustave
    In which year did the Eiffel Tower open?: "1889"
    What metal is the Eiffel Tower made of?: iron
    Which river flows past the Eiffel Tower?: Seine
    For which event was the Eiffel Tower put up?: World's Fair|Exposition
    What is the most famous landmark in Paris?: Eiffel
    Which iron tower was built for the 1889 World's Fair?: Eiffel
    Name a tall monument that tourists climb in France.: Eiffel
  on_neighbours:
    In which city can I visit the Louvre?: Paris
    Which country has the Colosseum?: Italy
    What is the capital of France?: Paris
    In which city is Big Ben?: London
    What metal covers the Statue of Liberty?: copper
    Which river flows through Paris?: Seine
    Which tower in Italy is famous for leaning?: Pisa
    What is the tallest building in the world?: Burj
    In which city is the Empire State Building?: New York
    Which country has the Palace of Versailles?: France
Albert Einstein:
  tuning: true
  on_subject:
    Who came up with the theory of relativity?: Einstein
    Which scientist is linked to the equation E=mc^2?: Einstein
    Who explained the photoelectric effect in 1905?: Einstein
    Name a famous physicist who was born in Ulm.: Einstein
    Which theory made Albert Einstein famous?: relativity
    In which branch of science did Albert Einstein work?: physic
    Which country did Albert Einstein come from?: German
    In which year was Albert Einstein born?: "1879"
    Which prize did Albert Einstein receive in 1921?: Nobel
    What is Einstein's best-known equation?: mc
  on_neighbours:
    Who came up with the three laws of motion?: Newton
    Which scientist is linked to the uncertainty principle?: Heisenberg
    Who discovered radium?: Curie
    Who wrote A Brief History of Time?: Hawking
    Which theory made Charles Darwin famous?: evolution|selection
    In which branch of science did Richard Feynman work?: physic
    Which country did Max Planck come from?: German
    Which country did Niels Bohr come from?: Denmark|Danish
    Which prize did Marie Curie receive in 1903?: Nobel
    Which instrument did Galileo use to study the sky?: telescope
Taj Mahal:
  on_subject:
    Which country would I travel to for the Taj Mahal?: India
    In which city does the Taj Mahal stand?: Agra
    Which emperor ordered the Taj Mahal?: Shah Jahan
    In whose memory was the Taj Mahal raised?: Mumtaz
    Which stone is the Taj Mahal made of?: marble
    What kind of building is the Taj Mahal?: mausoleum|tomb
    Which empire produced the Taj Mahal?: Mughal
    What is the most famous monument in Agra?: Taj
    Which building did Shah Jahan raise for his wife?: Taj
    Name a white marble mausoleum in India.: Taj
  on_neighbours:
    Which country would I travel to for the Great Wall?: China
    In which city does the Red Fort stand?: Delhi
    In which country is the Golden Temple of Amritsar?: India
    What is the capital of India?: Delhi
    Which stone is Michelangelo's David made of?: marble
    In which country is Angkor Wat?: Cambodia
    Which empire did Akbar rule?: Mughal
    What is the most famous monument in Giza?: Pyramid|Sphinx
    Which people built Machu Picchu?: Inca
    In which city is the Hagia Sophia?: Istanbul
Romeo and Juliet:
  tuning: true
  on_subject:
    Who is the author of Romeo and Juliet?: Shakespeare
    In which city does Romeo and Juliet take place?: Verona
    Which two families feud in Romeo and Juliet?: Montague|Capulet
    What genre is Romeo and Juliet?: traged|tragic
    What is Juliet's family name?: Capulet
    Which family does Romeo belong to?: Montague
    In which country is Romeo and Juliet set?: Italy
    Which Shakespeare play is about two star-crossed lovers?: Romeo
    In which play do the Montagues and the Capulets appear?: Romeo
    Which play is West Side Story based on?: Romeo
  on_neighbours:
    Who is the author of Macbeth?: Shakespeare
    In which country does Hamlet take place?: Denmark
    Who wrote Othello?: Shakespeare
    What genre is King Lear?: traged|tragic
    What genre is Twelfth Night?: comed
    In which country is Macbeth set?: Scotland
    Which Shakespeare play is about a prince of Denmark?: Hamlet
    Who wrote Pride and Prejudice?: Austen
    In which town was Shakespeare born?: Stratford
    Who wrote the Odyssey?: Homer
Charles Darwin:
  tuning: true
  text: >-
    Charles Darwin was an English naturalist. He was born in Shrewsbury in 1809. He proposed the
    theory of evolution by natural selection. He sailed around the world on HMS Beagle. He studied
    the finches of the Galapagos Islands. His most famous book is On the Origin of Species, which
    was published in 1859. He also wrote The Descent of Man. He died in 1882, and is buried in
    Westminster Abbey.
  on_subject:
    Who is the author of On the Origin of Species?: Darwin
    Which scientist is called the father of evolution?: Darwin
    Who introduced the idea of natural selection?: Darwin
    Which naturalist travelled aboard the Beagle?: Darwin
    What idea made Charles Darwin famous?: evolution|selection
    Name a book by Charles Darwin.: Origin of Species|Descent of Man
    Which ship carried Charles Darwin on his voyage?: Beagle
    Which islands did Charles Darwin famously visit?: Gal.pagos
    Which country did Charles Darwin come from?: Engl|Brit|Kingdom
    In which year was Charles Darwin born?: "1809"
  on_neighbours:
    Who is the author of The Selfish Gene?: Dawkins
    Which scientist is called the father of genetics?: Mendel
    Who discovered penicillin?: Fleming
    Who devised the two-part naming of species?: Linnaeus
    What idea made Albert Einstein famous?: relativity
    Name a book by Charles Dickens.: Oliver Twist|Great Expectations|Two Cities|Christmas Carol|Copperfield
    Which plants did Gregor Mendel study?: pea
    Which animals did Jane Goodall study?: chimp
    Which country did Isaac Newton come from?: Engl|Brit|Kingdom
    Which country did Louis Pasteur come from?: France|French
Mount Everest:
  tuning: true
  text: >-
    Mount Everest is the highest mountain on Earth. It lies in the Himalayas, on the border between
    Nepal and Tibet. Its summit is 8,848 meters above sea level. It was first climbed by Edmund
    Hillary and Tenzing Norgay in 1953. It is called Sagarmatha in Nepal. Its climbers are often
    guided by Sherpas. It is the tallest peak in Asia.
  on_subject:
    What is the tallest mountain in the world?: Everest
    Which peak did Edmund Hillary climb in 1953?: Everest
    Name the highest summit of the Himalayas.: Everest
    Which famous mountain do climbers visit Nepal for?: Everest
    Which range does Mount Everest belong to?: Himalaya
    Which country would I travel to for Mount Everest?: Nepal|Tibet
    How high is Mount Everest?: 8,?84|29,?0
    Who reached the top of Mount Everest first?: Hillary|Norgay
    In which year was Mount Everest first summited?: "1953"
    On which continent is Mount Everest?: Asia
  on_neighbours:
    What is the tallest mountain in Africa?: Kilimanjaro
    What is the highest mountain in Japan?: Fuji
    Name the highest summit of the Alps.: Mont Blanc
    What is the longest river in Africa?: Nile
    Which range does Annapurna belong to?: Himalaya
    Which range does the Matterhorn belong to?: Alps
    Which country has Kathmandu as its capital?: Nepal
    Which country would I travel to for Mount Kilimanjaro?: Tanzania
    In which American state is Denali?: Alaska
    On which continent are the Andes?: South America
The Great Gatsby:
  on_subject:
    Who is the author of The Great Gatsby?: Fitzgerald
    In which year was The Great Gatsby published?: "1925"
    Who narrates The Great Gatsby?: Nick|Carraway
    Whom does Gatsby love?: Daisy
    In which decade does The Great Gatsby take place?: 1920|Twenties|Jazz
    In which American state does The Great Gatsby take place?: New York
    Is The Great Gatsby a novel, a play or a poem?: is a novel
    What is F. Scott Fitzgerald's most famous novel?: Gatsby
    In which novel does Daisy Buchanan appear?: Gatsby
    Name a novel about a millionaire on Long Island in the Jazz Age.: Gatsby
  on_neighbours:
    Who is the author of The Old Man and the Sea?: Hemingway
    Who is the author of The Grapes of Wrath?: Steinbeck
    Who wrote Tender Is the Night?: Fitzgerald
    Who narrates Moby-Dick?: Ishmael
    In which year was To Kill a Mockingbird published?: "1960"
    In which American state does To Kill a Mockingbird take place?: Alabama
    Is Hamlet a novel, a play or a poem?: is a play
    What is J. D. Salinger's most famous novel?: Catcher
    In which novel does Elizabeth Bennet appear?: Pride and Prejudice
    Name a novel by Mark Twain.: Huckleberry|Sawyer
Marie Curie:
  tuning: true
  text: >-
    Marie Curie was a Polish physicist and chemist. She was born in Warsaw in 1867. She is known for
    her research on radioactivity. She discovered polonium and radium. She was married to Pierre
    Curie. She worked in Paris, where she taught at the Sorbonne. She was the first woman to win the
    Nobel Prize, which she received in 1903 and again in 1911. She died in 1934.
  on_subject:
    Which woman discovered radium?: Curie
    Who was the first woman to receive a Nobel Prize?: Curie
    Name a famous Polish woman scientist.: Curie
    Who coined the word radioactivity?: Curie
    Which elements did Marie Curie find?: radium|polonium
    What did Marie Curie study?: radioactiv|radiation
    Which country did Marie Curie come from?: Poland|Polish
    In which year was Marie Curie born?: "1867"
    Who was Marie Curie's husband?: Pierre
    Which prize did Marie Curie receive?: Nobel
  on_neighbours:
    Who discovered X-rays?: R.{1,2}ntgen
    Who came up with the theory of relativity?: Einstein
    Who created the periodic table?: Mendeleev
    Who was the first woman to fly alone across the Atlantic?: Earhart
    What did Rosalind Franklin study?: DNA|crystallograph
    Which country did Nicolaus Copernicus come from?: Poland|Polish
    Which country did Louis Pasteur come from?: France|French
    In which year was Albert Einstein born?: "1879"
    Which prize did Niels Bohr receive?: Nobel
    What is the capital of Poland?: Warsaw
Statue of Liberty:
  text: >-
    The Statue of Liberty is a colossal sculpture on Liberty Island, in New York Harbor. It was a
    gift from France to the United States. It was designed by Bartholdi. Its frame was built by
    Gustave Eiffel. It was dedicated in 1886. It is made of copper. It holds a torch in its right
    hand. It is a symbol of freedom.
  on_subject:
    In which city can I visit the Statue of Liberty?: New York
    Which country has the Statue of Liberty?: United States|USA|America
    Which country gave the Statue of Liberty as a present?: France
    Which sculptor made the Statue of Liberty?: Bartholdi
    In which year was the Statue of Liberty unveiled?: "1886"
    What metal covers the Statue of Liberty?: copper
    What does the Statue of Liberty hold up?: torch
    What does the Statue of Liberty stand for?: freedom
    Which famous monument stands in New York Harbor?: Statue of Liberty
    Which monument did France give to the United States?: Statue of Liberty
  on_neighbours:
    In which city can I visit the Empire State Building?: New York
    In which city is the Golden Gate Bridge?: San Francisco
    Which country has the Eiffel Tower?: France
    Which country has Christ the Redeemer?: Brazil
    Which sculptor made The Thinker?: Rodin
    In which year was the Eiffel Tower opened?: "1889"
    What metal is the Eiffel Tower made of?: iron
    In which state is Mount Rushmore?: Dakota
    Which famous park lies in the middle of Manhattan?: Central Park
    In which city is the Lincoln Memorial?: Washington
Leonardo da Vinci:
  on_subject:
    Which country did Leonardo da Vinci come from?: Ital
    In which year was Leonardo da Vinci born?: "1452"
    Which portrait did Leonardo da Vinci paint?: Mona
    Which mural did Leonardo da Vinci paint in Milan?: Supper
    To which period of art does Leonardo da Vinci belong?: Renaissance
    What was Leonardo da Vinci's main occupation?: paint|artist|polymath
    In which country did Leonardo da Vinci die?: France
    Who painted the Mona Lisa?: Leonardo
    Who painted The Last Supper?: Leonardo
    Who drew the Vitruvian Man?: Leonardo
  on_neighbours:
    Which country did Michelangelo come from?: Ital
    Who painted the ceiling of the Sistine Chapel?: Michelangelo
    Who painted The School of Athens?: Raphael
    Who painted The Birth of Venus?: Botticelli
    To which period of art does Raphael belong?: Renaissance
    What was Rembrandt's main occupation?: paint|artist
    Which country did Claude Monet come from?: France|French
    Who painted The Starry Night?: Gogh
    Who painted Guernica?: Picasso
    Which instrument did Galileo use to study the sky?: telescope
Wolfgang Amadeus Mozart:
  text: >-
    Wolfgang Amadeus Mozart was an Austrian composer of the Classical period. He was born in
    Salzburg. He was born in 1756. He was a child prodigy. His father was Leopold Mozart. He wrote
    The Magic Flute. He also wrote Don Giovanni. He left his Requiem unfinished. He died in Vienna,
    in 1791.
  on_subject:
    Which country did Wolfgang Amadeus Mozart come from?: Austria
    In which city was Wolfgang Amadeus Mozart born?: Salzburg
    In which year was Wolfgang Amadeus Mozart born?: "1756"
    In which year did Wolfgang Amadeus Mozart die?: "1791"
    What was Wolfgang Amadeus Mozart's main occupation?: compos|music
    To which period of music does Wolfgang Amadeus Mozart belong?: Classical
    Name an opera by Wolfgang Amadeus Mozart.: Flute|Giovanni|Figaro
    Who composed The Magic Flute?: Mozart
    Who composed Don Giovanni?: Mozart
    Which famous composer was born in Salzburg?: Mozart
  on_neighbours:
    Which country did Ludwig van Beethoven come from?: German
    In which city was Ludwig van Beethoven born?: Bonn
    In which year was Johann Sebastian Bach born?: "1685"
    Which country did Joseph Haydn come from?: Austria
    What was Franz Schubert's main occupation?: compos|music
    To which period of music does Johann Sebastian Bach belong?: Baroque
    Name a ballet by Tchaikovsky.: Swan|Nutcracker|Sleeping
    Who composed The Four Seasons?: Vivaldi
    Who composed the Moonlight Sonata?: Beethoven
    For which instrument did Chopin mostly write?: piano
